"""What Linux's /proc says about processes. Without it, no program is found and only process groups are killed."""

import os
import resource
import signal
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from flexiq_redis.worker.clock import monotonic

MARK = "_FLEXIQ_PROCESS_GROUP"
"""A variable that every program inherits, even one that leaves its parent and its process group."""

_TICKS = os.sysconf("SC_CLK_TCK")


class Program(NamedTuple):
    pid: int
    started: float
    root: "Program | None"
    """The program that it descends from, unless it was started directly or has lost its parent."""


class _Entry(NamedTuple):
    parent: int
    group: int
    started: float


def _read(pid: int | str, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()


def _living() -> Iterator[tuple[int, _Entry]]:
    with suppress(OSError):
        if os.readlink("/proc/self") != str(os.getpid()):  # it shows another PID namespace
            return
        # Start times are rounded down to a tick; these are rounded up, and are on the worker's clock.
        offset = monotonic() - time.clock_gettime(time.CLOCK_BOOTTIME) + 1 / _TICKS
        for name in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError, IndexError):
                fields = _read(name, "stat").rpartition(b")")[2].split()
                if fields[0] not in (b"Z", b"X"):
                    yield int(name), _Entry(int(fields[1]), int(fields[2]), int(fields[19]) / _TICKS + offset)


def _is_marked(pid: int, mark: str) -> bool:
    with suppress(OSError):
        return f"{MARK}={mark}\0".encode() in _read(pid, "environ")
    return False


def programs(ancestor: int, group: int, mark: str, since: float) -> list[Program]:
    """The living processes that `ancestor` has started since then, directly or not."""
    table = dict(_living())
    table.pop(ancestor, None)
    table.pop(group, None)
    found: dict[int, Program] = {}

    def visit(pid: int) -> Program | None:
        if entry := table.pop(pid, None):
            if parent := visit(entry.parent):
                found[pid] = Program(pid, entry.started, parent.root or parent)
            elif entry.parent == ancestor or entry.group == group or (entry.started >= since and _is_marked(pid, mark)):
                found[pid] = Program(pid, entry.started, None)
        return found.get(pid)

    return [program for pid in list(table) if (program := visit(pid)) and (program.root or program).started >= since]


def kill(doomed: Iterable[Program]) -> None:
    for program in doomed:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(program.pid, signal.SIGKILL)


def resident_bytes() -> int:
    """This process's memory. Without /proc it is the most that it has had, which macOS gives in bytes."""
    try:
        return int(_read("self", "statm").split()[1]) * resource.getpagesize()
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
