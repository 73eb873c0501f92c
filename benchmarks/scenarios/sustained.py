"""A producer and a worker running together, as in production: traced jobs, stored results, old ones being dropped."""

import time
from collections.abc import Iterator

from benchmarks import retention
from benchmarks.bench import DEADLINE, Bench, Setup
from benchmarks.systems import NODE, Profile

PEERS = (NODE, "bullmq", "celery", "dramatiq", "taskiq")
COLUMNS = {
    "sustained.rate": "Jobs/s",
    "sustained.slowest": "In the slowest sixth",
    "sustained.redis": "Redis CPU per job, µs",
    "sustained.backlog": "Mean backlog",
    "sustained.memory": "Redis MiB at the end",
}
_BATCH = 100
_ORDER = 5 * _BATCH
_MAX_BACKLOG = 5000
_PARTS = 6


class _Feed:
    """Enqueues as fast as the producer can while fewer than `_MAX_BACKLOG` jobs lack an outcome."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._sent = 0
        self._progressed = time.monotonic()
        self.finished = 0
        self.backlogs: list[int] = []

    def keep_up(self, seconds: float) -> float:
        """Return the jobs finished in a second."""
        start, finished = time.monotonic(), self.finished
        while time.monotonic() < start + seconds:
            if self._sent - self.finished + _ORDER <= _MAX_BACKLOG:
                slots = self._bench.stamps.reserve(_ORDER)
                self._bench.fill(slots, profile=Profile.SUSTAINED, tasks=["echo"], batch=_BATCH)
                self._sent += _ORDER
            elif self._count() + _ORDER > _MAX_BACKLOG:
                time.sleep(0.01)
        self._count()
        return (self.finished - finished) / (time.monotonic() - start)

    def _count(self) -> int:
        backlog = self._bench.unfinished()
        self.backlogs.append(backlog)
        if self._sent - backlog > self.finished:
            self.finished, self._progressed = self._sent - backlog, time.monotonic()
        elif time.monotonic() > self._progressed + DEADLINE:
            raise TimeoutError(f"no job has finished for {DEADLINE:.0f} s")
        return backlog


def _fill_retention(bench: Bench, feed: _Feed) -> None:
    if seconds := bench.system.settings_for(Profile.SUSTAINED).get("kept_seconds"):
        feed.keep_up(float(str(seconds)) + 1)
        return
    while feed.finished < retention.OVERFLOW:
        feed.keep_up(0.5)
    if bench.system.is_ours:
        bench.call(retention.check_full)


def _measure(bench: Bench) -> None:
    bench.idle_worker(Setup(Profile.SUSTAINED))
    if bench.system.is_ours:
        bench.call(retention.shrink)
    feed = _Feed(bench)
    _fill_retention(bench, feed)
    feed.backlogs.clear()
    start, finished, cpu = time.monotonic(), feed.finished, bench.server.cpu_seconds()
    rates = [feed.keep_up(bench.effort.sustain / _PARTS) for _ in range(_PARTS)]
    elapsed, jobs = time.monotonic() - start, feed.finished - finished
    if not jobs:
        raise TimeoutError(f"no job finished in {elapsed:.0f} s")
    redis = (bench.server.cpu_seconds() - cpu) / jobs * 1e6
    bench.record("sustained.rate", jobs / elapsed)
    bench.record("sustained.slowest", min(rates))
    bench.record("sustained.redis", redis)
    bench.record("sustained.backlog", sum(feed.backlogs) / len(feed.backlogs))
    bench.record("sustained.memory", bench.server.data_bytes() / 2**20)
    bench.say(f"sustained {jobs / elapsed:,.0f}/s, Redis {redis:.1f} µs a job")


def run(bench: Bench) -> Iterator[None]:
    for _ in range(bench.effort.sustain_runs):
        with bench.measuring("sustained"):
            _measure(bench)
        bench.close()
        yield
