"""Each peer's own environment, made on first use and again when its pins change."""

import os
import subprocess
import sys
import venv
from pathlib import Path

from benchmarks.systems import NODE, OURS, System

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
    adapter = OURS if system.is_ours else system.name
    return [python(system), "-m", "benchmarks.driver", role, adapter.replace("-", "_")]


def python(system: System) -> str:
    return str(_ENVS / system.name / "bin/python") if system.packages else system.python or sys.executable


def import_path(system: System, folder: Path) -> str:
    """A PYTHONPATH that reaches this package by a link in `folder`, so the library beside it hides no other."""
    link = folder / "imports/benchmarks"
    link.parent.mkdir()
    link.symlink_to(_HERE)
    return os.pathsep.join(filter(None, [str(link.parent), system.checkout]))
