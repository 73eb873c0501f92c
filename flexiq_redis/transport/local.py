"""Runs the installed redis-server or valkey-server on loopback, set up to keep jobs."""

import fcntl
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn, Self

from flexiq_redis.model.errors import FlexiqError, InvalidRequest

HOST = "127.0.0.1"

_READY = re.compile(r"ready to accept connections|sentinel id is", re.IGNORECASE)
_START_TIMEOUT = 60.0
_STOP_TIMEOUT = 10.0


class ServerNotStarted(FlexiqError):
    """No server is installed, or it could not run."""

    reason = "SERVER_NOT_STARTED"
    kind = "FailedPrecondition"


def find_server() -> str:
    """The path of the server on PATH."""
    found = shutil.which("redis-server") or shutil.which("valkey-server")
    if found is None:
        raise ServerNotStarted(
            "neither redis-server nor valkey-server is on PATH; install one with 'apt install redis-server', "
            "'brew install redis' or 'conda install -c conda-forge redis-server'"
        )
    return found


def server_command(port: int, data_dir: Path, binary: str | None = None) -> list[str]:
    settings = {
        "bind": HOST,
        "port": str(port),
        "dir": str(data_dir),
        "appendonly": "yes",
        "save": "",
        "maxmemory-policy": "noeviction",
    }
    flags = [word for name, value in settings.items() for word in (f"--{name}", value)]
    return [binary or find_server(), *flags]


def prepare_server(port: int, data_dir: Path) -> list[str]:
    """Check the port, make and lock the folder, and give the command for `exec_server`."""
    if not 0 < port < 65536:
        raise InvalidRequest(f"the port must be from 1 to 65535, not {port}")
    data_dir = data_dir.expanduser().absolute()
    command = server_command(port, data_dir)
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise ServerNotStarted(f"cannot listen on {HOST}:{port} ({cause}); choose another --port") from error
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(data_dir / "lock", os.O_CREAT | os.O_RDWR, 0o600)
    except OSError as error:
        message = f"cannot keep data in {data_dir} ({error.strerror}); choose another --data-dir"
        raise ServerNotStarted(message) from error
    # Two servers would corrupt one append-only file. The server inherits the lock and holds it for life.
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise ServerNotStarted(f"a server already uses {data_dir}; choose another --data-dir") from None
    os.set_inheritable(lock, True)
    return command


def exec_server(command: Sequence[str]) -> NoReturn:
    """Become the server, so that it gets the terminal and the signals."""
    sys.stdout.flush()
    sys.stderr.flush()
    os.execv(command[0], list(command))


class ReservedPort:
    """A free loopback port that a server can listen on, and that nothing else is given until `close`."""

    def __init__(self) -> None:
        self._holder = socket.socket()
        self._holder.bind((HOST, 0))
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.number: int = self._holder.getsockname()[1]
        if sys.platform != "linux":  # only Linux lets a listener share the port with its holder
            self.close()

    def close(self) -> None:
        self._holder.close()


class ServerProcess:
    """A server that is ready once constructed, and does not outlive this process."""

    def __init__(self, command: Sequence[str], log: Path) -> None:
        # In a session of its own, so that Ctrl-C stops its clients first.
        with log.open("wb") as output:
            try:
                self._server = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
                )
            except OSError as error:
                raise ServerNotStarted(f"cannot run {command[0]} ({error.strerror})") from error
        self.pid = self._server.pid
        # However this process ends, the pipe closes and the guard kills the server.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r _ || kill -9 "$0"', str(self.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            self._wait_until_ready(command[0], log)
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        self._server.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._server.wait(_STOP_TIMEOUT)
        self.kill()

    def kill(self) -> None:
        self._server.kill()
        if self._guard.returncode is None:
            self._guard.communicate(b"\n")
        self._server.wait()

    def _wait_until_ready(self, binary: str, log: Path) -> None:
        # The log, unlike a PING, needs no password or certificate and cannot come from another server.
        deadline = time.monotonic() + _START_TIMEOUT
        while True:
            over = self._server.poll() is not None or time.monotonic() > deadline
            said = log.read_text(errors="replace")
            if over:
                raise ServerNotStarted(f"{binary} did not start: {' '.join(said.splitlines()[-3:])}")
            if _READY.search(said):
                return
            time.sleep(0.005)


class LocalRedis:
    """A private server on a free port. It and its data last as long as the `with` block."""

    port: int
    url: str

    def __init__(self, *extra_args: str, binary: str | None = None) -> None:
        self._extra_args = extra_args
        self._binary = binary

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="flexiq-redis-")))
            port = ReservedPort()
            cleanup.callback(port.close)
            command = [*server_command(port.number, folder, self._binary), *self._extra_args]
            cleanup.callback(ServerProcess(command, folder / "server.log").kill)
            self._cleanup = cleanup.pop_all()
        self.port = port.number
        self.url = f"redis://{HOST}:{self.port}/0"
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
