"""The processes that a run starts: the server, the proxy, workers and producers."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import redis

PROXY_DELAY = 0.001


class Process:
    """A command in a process group of its own, so that its children stop with it."""

    def __init__(self, command: Sequence[str], log: Path, env: Mapping[str, str] | None = None) -> None:
        self._log = log
        with log.open("wb") as output:
            self._popen = subprocess.Popen(
                command,
                cwd=log.parent,
                env={**os.environ, "PYTHONPATH": str(Path(__file__).parent.parent), **(env or {})},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if "produce" in command else output,
                stderr=output,
                start_new_session=True,
            )

    def ask(self, order: str, deadline: float, **arguments: object) -> Any:
        """Give a producer an order and return its answer."""
        assert self._popen.stdin and self._popen.stdout
        os.write(self._popen.stdin.fileno(), json.dumps({"order": order, **arguments}).encode() + b"\n")
        if not select.select([self._popen.stdout], [], [], deadline)[0]:
            raise TimeoutError(f"no answer to {order} in {deadline:.0f} s")
        if not (line := self._popen.stdout.readline()):
            raise ChildProcessError(f"the producer exited: {self.last_words()}")
        return json.loads(line)

    def signal(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._popen.pid, number)

    def stop(self, grace: float = 0) -> None:
        if grace:
            self._popen.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._popen.wait(grace)
        self.signal(signal.SIGKILL)
        self._popen.wait()

    def last_words(self) -> str:
        return self._log.read_text(errors="replace").strip().rpartition("\n")[2][:200]


def cpu_seconds(client: redis.Redis) -> float:
    cpu: Any = client.info("cpu")
    return float(cpu["used_cpu_sys"] + cpu["used_cpu_user"])


@dataclass(frozen=True, slots=True)
class Server:
    url: str
    proxy_url: str
    client: redis.Redis

    def info(self, section: str) -> Any:
        return self.client.info(section)

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.client)

    def data_bytes(self) -> int:
        """Memory in use, less the clients' buffers."""
        clients: Any = self.client.client_list()
        return int(self.info("memory")["used_memory"]) - sum(int(client["tot-mem"]) for client in clients)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for_port(port: int, process: Process) -> None:
    give_up = time.monotonic() + 10
    while time.monotonic() < give_up:
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.02)
    raise TimeoutError(f"nothing listens on port {port}: {process.last_words()}")


@contextlib.contextmanager
def private_server(folder: Path) -> Iterator[Server]:
    with contextlib.ExitStack() as stack:

        def listen(name: str, port: int, command: list[str]) -> str:
            process = Process(command, folder / f"{name}.log")
            stack.callback(process.stop)
            wait_for_port(port, process)
            return f"redis://127.0.0.1:{port}/0"

        port = free_port()
        flags = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--appendonly", "no"]
        url = listen("redis", port, ["redis-server", *flags])
        proxy_port = free_port()
        proxy = [sys.executable, "-m", "benchmarks.proxy", str(proxy_port), str(port), str(PROXY_DELAY)]
        client = stack.enter_context(redis.Redis.from_url(url, socket_timeout=60))
        yield Server(url, listen("proxy", proxy_port, proxy), client)
