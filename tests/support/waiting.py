import os
import signal
import time
from contextlib import suppress
from pathlib import Path


def wait_for(condition, timeout=30, what=""):
    """Poll until `condition()` is truthy, and return its value."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or condition.__qualname__}; last saw {value!r}")
        time.sleep(pause)
        pause = min(pause * 2, 0.05)
    return value


def freeze(pid):
    """Returns once every thread has stopped. On a busy machine they run on for a while after the signal."""

    def stopped():
        with suppress(OSError):  # a thread has just ended
            stats = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/stat")]
            return all(stat.rpartition(")")[2].split()[0] in "TZ" for stat in stats)

    os.kill(pid, signal.SIGSTOP)
    wait_for(stopped, what=f"process {pid} to stop")


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
