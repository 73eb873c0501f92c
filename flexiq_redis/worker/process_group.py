"""A process and all that it starts, which can be killed together and which die with their parent."""

import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import orjson

# Leads the process group. Its input ends when the parent does, however that happens, and it needs no GIL.
_LIFELINE = "trap '' TERM INT HUP; read _; kill -9 0"
_STOPS = (signal.SIGTERM, signal.SIGINT)


class ProcessGroup:
    def __init__(self, command: Sequence[str], **popen: Any) -> None:
        self._lifeline = subprocess.Popen(
            ["/bin/sh", "-c", _LIFELINE],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            self.process = subprocess.Popen(command, process_group=self._lifeline.pid, **popen)
        except BaseException:
            self._lifeline.communicate()
            raise

    def signal(self, number: int) -> None:
        if self._lifeline.returncode is None:  # until it is reaped, nobody else can have its id
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._lifeline.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.kill()  # it may have left the group

    def bury(self) -> int:
        """Kills what is left, and returns how the process ended."""
        self.kill()
        if self._lifeline.returncode is None:
            self._lifeline.communicate()
        return self.process.wait()


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by {signal.Signals(-code).name if -code in set(signal.Signals) else f'signal {-code}'}"


class Channel:
    """JSON messages between two of a worker's processes. EOFError or OSError says that the other is gone."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._connection = Connection(descriptor)
        self.poll = self._connection.poll
        self.close = self._connection.close

    def writable(self) -> bool:
        poller = select.poll()
        poller.register(self._connection, select.POLLOUT)
        return bool(poller.poll(0))

    def send(self, message: Any) -> None:
        self._connection.send_bytes(orjson.dumps(message))

    def receive(self) -> Any:
        return orjson.loads(self._connection.recv_bytes())


def start_python(module: str, *descriptors: int) -> tuple[ProcessGroup, Channel]:
    """Runs `module.main(channel, *descriptors)` in a fresh interpreter, so that no socket or lock is inherited."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        passed = (theirs.fileno(), *descriptors)
        code = f"from {module} import main; main{passed}"
        group = ProcessGroup([sys.executable, "-P", "-c", code], pass_fds=passed, stdin=subprocess.DEVNULL)
        return group, Channel(ours.detach())


def leave_signals_to_parent() -> None:
    """A service manager may signal every process. What a task starts, by exec or by fork, still heeds them."""
    for number in _STOPS:
        signal.signal(number, lambda *_: None)
    # Blocked across a fork, or one sent at once would meet the inherited handler.
    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS),
        after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS),
        after_in_child=_heed_signals,
    )


def _heed_signals() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
