import subprocess
import sys
from pathlib import Path


def test_tasks_and_handles_are_typed_as_a_user_meets_them(pytestconfig):
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--follow-imports=silent",
        Path(__file__).with_name("usage.py"),
    ]
    checked = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
