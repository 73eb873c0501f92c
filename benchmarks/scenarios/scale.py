"""Whether the drain rate holds as the store grows."""

from functools import partial

from benchmarks.bench import DEADLINE, Bench, Setup, steady_rate
from benchmarks.systems import Profile

_STORED = (100_000, 1_000_000)
_THROTTLED = (0, 1_000, 1_000_000)
_KEYS = (100, 100_000)
_WINDOW = 30_000

STORED = {f"stored.{count}": f"{count:,} stored" for count in _STORED}
THROTTLED = {f"throttled.{count}": f"{count:,} throttled" for count in _THROTTLED}
KEYS = {f"keys.{count}": f"{count:,} keys" for count in _KEYS}


def run_stored(bench: Bench) -> None:
    """Time the head of a backlog, which is topped up to its full size before each run."""
    for stored in _STORED:
        with bench.measuring(f"stored.{stored}"):
            bench.reset()
            backlog = bench.stamps.reserve(0)
            for _ in range(bench.runs):
                added = bench.stamps.reserve(stored - len(backlog))
                bench.fill(added, tasks=[bench.noop])
                backlog = range(backlog.start, added.stop)
                bench.start_worker(Setup())
                times = bench.stamps.wait(backlog[:_WINDOW], 2 * DEADLINE)
                bench.stop_worker(grace=5)
                bench.record(f"stored.{stored}", steady_rate(times))
                ran = max(index for index, time in enumerate(bench.stamps.read(backlog)) if time)
                backlog = backlog[ran + 1 :]
    bench.reset()


def run_throttled(bench: Bench) -> None:
    fill = partial(bench.fill, tasks=[bench.noop])
    for count in _THROTTLED:
        with bench.measuring(f"throttled.{count}"):
            bench.reset()
            throttled = bench.stamps.reserve(count)
            bench.fill(throttled, tasks=["throttled"])
            setup = Setup(Profile.THROTTLED)
            drains = [bench.drain_exactly(_WINDOW, setup, fill, keep=True) for _ in range(bench.runs)]
            if (ran := sum(map(bool, bench.stamps.read(throttled)))) > 1:
                raise ChildProcessError(f"{ran} jobs ran under a limit of one an hour")
            for drain in drains:
                bench.record(f"throttled.{count}", drain.rate)
    bench.reset()


def run_keys(bench: Bench) -> None:
    for keys in _KEYS:
        with bench.measuring(f"keys.{keys}"):
            fill = partial(bench.fill, order="fill_keyed", keys=keys)
            for _ in range(bench.runs):
                bench.record(f"keys.{keys}", bench.drain_exactly(max(_KEYS), Setup(), fill).rate)
