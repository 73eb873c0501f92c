"""Each peer's own environment, made on first use and again when its pins change."""

import subprocess
import sys
import venv
from pathlib import Path

from benchmarks.systems import NODE, System

_HERE = Path(__file__).parent
_ENVS = _HERE / ".envs"


def prepare(system: System) -> None:
    home = _ENVS / system.name
    receipt = home / "pins.txt"
    pins = "\n".join(system.packages)
    if not pins or (receipt.exists() and receipt.read_text() == pins):
        return
    print(f"installing {system.label}", file=sys.stderr)
    if system.name == NODE:
        home.mkdir(parents=True, exist_ok=True)
        install = ["npm", "install", "--silent", "--save-exact", "--prefix", str(home)]
    else:
        venv.create(home, symlinks=True)
        install = [sys.executable, "-m", "pip", "--python", str(home / "bin/python"), "install", "--quiet"]
    subprocess.run([*install, *system.packages], check=True, stdout=sys.stderr)
    receipt.write_text(pins)


def command(system: System, role: str) -> list[str]:
    """The command for a system's `work` or `produce` process."""
    if system.name == NODE:
        return ["node", str(_HERE / "adapters/bullmq_node.mjs"), role]
    python = str(_ENVS / system.name / "bin/python") if system.packages else sys.executable
    return [python, "-m", "benchmarks.driver", role, system.name.replace("-", "_")]
