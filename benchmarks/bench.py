"""One system on the bench: its worker, its producers, and the measurements that scenarios are made of."""

import contextlib
import json
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import envs
from benchmarks.processes import Process, Server, private_server
from benchmarks.results import Results
from benchmarks.stamps import Stamps
from benchmarks.systems import OURS, Profile, Settings, System

DEADLINE = 12.0
_FILL_STEP = 20_000
_FIRST_DRAIN = 40


@dataclass(frozen=True, slots=True)
class Setup:
    profile: Profile = Profile.DRAIN
    proxied: bool = False


@dataclass(frozen=True, slots=True)
class Drain:
    rate: float
    redis_seconds_per_job: float


def steady_rate(times: list[float]) -> float:
    """Jobs a second, leaving out the first tenth as warm-up."""
    steady = sorted(times)[len(times) // 10 :]
    return (len(steady) - 1) / (steady[-1] - steady[0])


class Bench:
    def __init__(
        self, system: System, server: Server, folder: Path, results: Results, runs: int, seconds: float
    ) -> None:
        self.system, self.server, self.runs, self.seconds = system, server, runs, seconds
        self.folder = folder
        self.noop = f"noop_{system.styles[0]}"
        self._stamps_path = folder / "stamps"
        self.stamps = Stamps(self._stamps_path)
        self._results = results
        self._producers: dict[bool, Process] = {}
        self._worker: Process | None = None
        self._worker_setup: tuple[Settings, bool] | None = None
        self._rates: dict[Setup, float] = {}

    def record(self, metric: str, value: float) -> None:
        self._results.runs.setdefault(self.system.name, {}).setdefault(metric, []).append(value)

    @contextlib.contextmanager
    def measuring(self, name: str) -> Iterator[None]:
        """Note a crash or a hang against the metrics under `name`, and let the run go on."""
        try:
            yield
        except OSError as error:
            said = self._worker.last_words() if self._worker else ""
            reason = f"{error}; the worker's log ends: {said}" if said else str(error)
            print(f"{self.system.label} failed in {name}: {reason}", file=sys.stderr)
            self._results.failures.setdefault(self.system.name, {})[name] = reason
            self.close()

    @contextlib.contextmanager
    def beside(self, system: System, *, own_server: bool = False) -> Iterator["Bench"]:
        """A second bench at the same time, on this one's server or on its own."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        with (
            private_server(folder) if own_server else contextlib.nullcontext(self.server) as server,
            contextlib.closing(Bench(system, server, folder, self._results, self.runs, self.seconds)) as other,
        ):
            yield other

    def ask(self, order: str, *, proxied: bool = False, deadline: float = DEADLINE, **arguments: object) -> Any:
        if proxied not in self._producers:
            self._producers[proxied] = self._start("produce", Setup(proxied=proxied))
        return self._producers[proxied].ask(order, deadline + 2 * self.seconds, **arguments)

    def fill(self, slots: range, order: str = "fill", **arguments: Any) -> None:
        for first in slots[::_FILL_STEP]:
            self.ask(order, first=first, count=min(_FILL_STEP, slots.stop - first), **arguments)

    def start_worker(self, setup: Setup) -> None:
        self._worker = self._start("work", setup)
        self._worker_setup = (self.system.settings_for(setup.profile), setup.proxied)

    def stop_worker(self, grace: float = 0) -> None:
        if self._worker:
            self._worker.stop(grace)
        self._worker = self._worker_setup = None

    def reset(self) -> None:
        """No worker, and an empty server."""
        self.stop_worker()
        self.server.client.flushall()

    def idle_worker(self, setup: Setup) -> Process:
        """A worker that has run a job and has none waiting; the present one, if it is set up alike."""
        if self._worker_setup != (self.system.settings_for(setup.profile), setup.proxied):
            self.reset()
            self.start_worker(setup)
            slots = self.stamps.reserve(1)
            self.fill(slots, tasks=[self.noop])
            self.stamps.wait(slots, DEADLINE)
        assert self._worker
        return self._worker

    def drain(self, setup: Setup, fill: Callable[[range], None], *, seconds: float, keep: bool = False) -> Drain:
        """Drain a backlog that lasts about `seconds`, found by trying larger ones until it does."""
        while True:
            guess = self._rates.get(setup)
            count = max(_FIRST_DRAIN, round((guess or 0) * seconds / 0.9))
            drain = self.drain_exactly(count, setup, fill, keep=keep)
            # A short backlog can be claimed all at once and look faster than the system is.
            self._rates[setup] = min(drain.rate, 15 * count / seconds)
            if count / drain.rate >= 0.6 * seconds:
                return drain

    def drain_exactly(self, count: int, setup: Setup, fill: Callable[[range], None], *, keep: bool = False) -> Drain:
        """`keep` leaves what the server already holds in place."""
        slots = self.stamps.reserve(count)
        with self._held_back(setup, keep):
            cpu = self.server.cpu_seconds()
            fill(slots)
        times = self.stamps.wait(slots, DEADLINE + 3 * self.seconds + count / 5000)
        time.sleep(0.02)  # The last acknowledgements.
        return Drain(steady_rate(times), (self.server.cpu_seconds() - cpu) / count)

    def close(self) -> None:
        self.stop_worker()
        while self._producers:
            self._producers.popitem()[1].stop()

    @contextlib.contextmanager
    def _held_back(self, setup: Setup, keep: bool) -> Iterator[None]:
        """Keep the worker from running jobs while a backlog is built."""
        if self.system.name == OURS:
            # Our supervisor would take a suspended child for a stalled one, so ours starts cold each time.
            self.stop_worker(grace=5) if keep else self.reset()
            yield
            self.start_worker(setup)
        else:
            worker = self.idle_worker(setup)
            worker.signal(signal.SIGSTOP)
            yield
            worker.signal(signal.SIGCONT)

    def _start(self, role: str, setup: Setup) -> Process:
        env = {
            "BENCH_URL": self.server.proxy_url if setup.proxied else self.server.url,
            "BENCH_SETTINGS": json.dumps(self.system.settings_for(setup.profile)),
            "BENCH_STYLES": ",".join(self.system.styles),
            "BENCH_STAMPS": str(self._stamps_path),
        }
        log = self.folder / f"{role}{'-proxied' if setup.proxied else ''}.log"
        return Process(envs.command(self.system, role), log, env)
