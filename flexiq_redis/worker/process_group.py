"""A process and all that it starts, which can be killed together and which die with their parent."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from flexiq_redis.worker import process_table
from flexiq_redis.worker.clock import monotonic, sleep

# Leads the process group. Its input ends when the parent does, however that happens, and it needs no GIL.
_LIFELINE = "trap '' TERM INT HUP QUIT USR1 USR2; read _; kill -9 0"
_DYING_SECONDS = 2.0

_started: WeakValueDictionary[int, subprocess.Popen[bytes]] = WeakValueDictionary()
_starting = threading.Lock()


def _start(command: Sequence[str], **popen: Any) -> subprocess.Popen[bytes]:
    with _starting:
        process = subprocess.Popen(command, **popen)
        _started[process.pid] = process
        return process


def reap_orphans() -> None:
    """For PID 1, which inherits every process that outlives its parent."""
    with _starting, suppress(ChildProcessError):
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if (own := _started.get(ended.si_pid)) is None or own.returncode is not None:
                os.waitpid(ended.si_pid, 0)
            elif own.poll() is None:  # another thread is collecting it
                return


class ProcessGroup:
    def __init__(self, command: Sequence[str], variables: Mapping[str, str] | None = None, **popen: Any) -> None:
        self.started = monotonic()
        self._mark = os.urandom(8).hex()
        environment = {**os.environ, **(variables or {}), process_table.MARK: self._mark}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._lifeline = _start(["/bin/sh", "-c", _LIFELINE], stdin=subprocess.PIPE, process_group=0, **quiet)
        try:
            self.process = _start(command, process_group=self._lifeline.pid, env=environment, **popen)
        except BaseException:
            self._lifeline.communicate()
            raise

    def signal(self, number: int) -> None:
        if self._lifeline.returncode is None:  # until it is reaped, nobody else can have its id
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._lifeline.pid, number)

    def kill(self, since: float | None = None) -> bool:
        """With `since`, also kills programs started after then that have left the group. Says if it found any."""
        found = [] if since is None else process_table.programs(self.process.pid, self._lifeline.pid, self._mark, since)
        self.signal(signal.SIGKILL)
        self.process.kill()  # it may have left the group
        process_table.kill(found)
        return bool(found)

    def bury(self, since: float | None = None) -> int:
        """Kills what is left, waits until it is gone, and returns how the process ended."""
        give_up = monotonic() + _DYING_SECONDS
        while self.kill(since) and monotonic() < give_up:
            sleep(0.005)
        if self._lifeline.stdin:
            self._lifeline.stdin.close()
        self._lifeline.wait()
        return self.process.wait()


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by {signal.Signals(-code).name if -code in set(signal.Signals) else f'signal {-code}'}"


def start_python(module: str, *descriptors: int) -> ProcessGroup:
    """Runs `module.main(*descriptors)` in a fresh interpreter, so that no socket or lock is inherited.

    Its output is unbuffered, so what a task prints is not lost when the process is killed.
    """
    code = f"from {module} import main; main{descriptors}"
    return ProcessGroup([sys.executable, "-P", "-u", "-c", code], pass_fds=descriptors, stdin=subprocess.DEVNULL)
