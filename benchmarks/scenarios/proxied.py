"""The main measurements again, with a millisecond added to every round trip."""

from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench, Setup
from benchmarks.scenarios import enqueue, latency
from benchmarks.systems import Profile

COLUMNS = {
    "proxied.enqueue.single": "Enqueue/s, one at a time",
    "proxied.enqueue.bulk": "Enqueue/s, bulk",
    "proxied.enqueue.concurrent": "Enqueue/s, 100 callers",
    "proxied.drain": "Drain/s, no-op",
    "proxied.start.p50": "To start p50, ms",
    "proxied.start.p99": "To start p99, ms",
}
# Slow enough for workers that spend a dozen round trips on a job.
_RATE = 50


def run(bench: Bench) -> Iterator[None]:
    yield from enqueue.measure(bench, "proxied.enqueue", bench.seconds / 3, proxied=True)
    with bench.measuring("proxied.drain"):
        fill = partial(bench.fill, tasks=[bench.noop])
        for _ in range(bench.runs):
            drain = bench.drain(Setup(Profile.REMOTE, proxied=True), fill, seconds=bench.seconds)
            bench.record("proxied.drain", drain.rate)
            yield
    latency.measure(bench, "proxied.start", Setup(Profile.START, proxied=True), _RATE)
