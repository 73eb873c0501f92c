"""What every adapter shares: the task bodies and the interface.

An adapter is a module with a `work()` function, which runs one worker, and a `Client` class. It is
imported only inside its system's environment, with the harness's choices in environment variables.
"""

import asyncio
import json
import os
import random
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from benchmarks.stamps import Stamps

Args = tuple[Any, ...]
Jobs = Sequence[tuple[str, Args]]

URL = os.environ["BENCH_URL"]
# redis-py refuses a connection past its pool's default size, which a hundred jobs at once can reach.
ROOMY_URL = f"{URL}?max_connections=1000"
SETTINGS: dict[str, Any] = json.loads(os.environ["BENCH_SETTINGS"])
STYLES = os.environ["BENCH_STYLES"].split(",")
TRACED = SETTINGS.get("traced", False)
KEPT_SECONDS = SETTINGS.get("kept_seconds")
MIXED = [f"mixed{number}" for number in range(20)]
IO_SECONDS = 0.010
RESULT_TIMEOUT = 10
# For systems that can only poll for a result.
RESULT_POLL = 0.001

_times = Stamps(Path(os.environ["BENCH_STAMPS"])).times


def stamp(slot: int) -> None:
    _times[slot] = time.monotonic()


def traceparent() -> str:
    """A new W3C trace context."""
    return f"00-{random.getrandbits(128):032x}-{random.getrandbits(64):016x}-01"


def _sync_body(name: str) -> Callable[..., Any]:
    def noop(slot: int, padding: str = "") -> None:
        _times[slot] = time.monotonic()

    def echo(slot: int) -> int:
        _times[slot] = time.monotonic()
        return slot

    def io(slot: int) -> None:
        time.sleep(IO_SECONDS)
        _times[slot] = time.monotonic()

    return echo if name == "echo" else io if name == "io" else noop


def _async_body(name: str) -> Callable[..., Any]:
    async def noop(slot: int, padding: str = "") -> None:
        _times[slot] = time.monotonic()

    async def echo(slot: int) -> int:
        _times[slot] = time.monotonic()
        return slot

    async def io(slot: int) -> None:
        await asyncio.sleep(IO_SECONDS)
        _times[slot] = time.monotonic()

    return echo if name == "echo" else io if name == "io" else noop


def bodies() -> dict[str, Callable[..., Any]]:
    """Every task by name: a no-op for each style the system runs, and the rest in its first style."""
    make = {"sync": _sync_body, "async": _async_body}
    styles = {f"noop_{style}": style for style in STYLES} | dict.fromkeys(["echo", "io", *MIXED], STYLES[0])
    functions = {name: make[style](name) for name, style in styles.items()}
    for name, function in functions.items():
        function.__name__ = function.__qualname__ = name
    return functions


def become(module: str, *arguments: str) -> NoReturn:
    """Replace this process with a system's own worker command."""
    os.execv(sys.executable, [sys.executable, "-m", module, *arguments])


class BlockingClient(ABC):
    @abstractmethod
    def enqueue(self, task: str, args: Args) -> Any:
        """Enqueue one job, and return whatever `result` needs."""

    @abstractmethod
    def result(self, handle: Any) -> Any:
        """Wait for an `echo` job's return value."""

    def enqueue_many(self, jobs: Jobs) -> None:
        for task, args in jobs:
            self.enqueue(task, args)

    async def aenqueue(self, task: str, args: Args) -> Any:
        return await asyncio.to_thread(self.enqueue, task, args)


class AsyncClient(ABC):
    @abstractmethod
    async def connect(self) -> None: ...

    @abstractmethod
    async def aenqueue(self, task: str, args: Args) -> Any:
        """Enqueue one job, and return whatever `result` needs."""

    @abstractmethod
    async def result(self, handle: Any) -> Any:
        """Wait for an `echo` job's return value."""

    async def enqueue_many(self, jobs: Jobs) -> None:
        for start in range(0, len(jobs), 50):
            await asyncio.gather(*(self.aenqueue(*job) for job in jobs[start : start + 50]))
