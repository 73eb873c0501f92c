"""Whether the drain rate holds as the store grows."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from benchmarks.bench import DEADLINE, Bench, Setup
from benchmarks.systems import Profile

_STORED = (100_000, 1_000_000)
_THROTTLED = (0, 1_000, 1_000_000)
_KEYS = (100, 100_000)
_WINDOW = 30_000

STORED = {f"stored.{count}": f"{count:,} stored" for count in _STORED}
THROTTLED = {f"throttled.{count}": f"{count:,} throttled" for count in _THROTTLED}
KEYS = {f"keys.{count}": f"{count:,} keys" for count in _KEYS}


def _in_turns(
    bench: Bench, name: str, sizes: Sequence[int], rates: Callable[[Bench, int], Iterator[float]], turns: int
) -> None:
    """Each size has its own server and they take turns, so that a drift in the machine's speed falls on all alike."""

    def recorded(side: Bench, size: int) -> Iterator[None]:
        with side.measuring(f"{name}.{size}"):
            for rate in rates(side, size):
                side.record(f"{name}.{size}", rate)
                yield

    with bench.measuring(name), ExitStack() as stack:
        sides = [recorded(stack.enter_context(bench.beside(bench.system, own_server=True)), size) for size in sizes]
        for side in sides * turns:
            next(side, None)  # A size that has failed sits out.


def _backlog_after(bench: Bench, slots: range) -> tuple[float, int]:
    """Once these jobs have run: the time, and the jobs whose outcome Redis lacks."""
    bench.stamps.wait_for(slots, 2 * DEADLINE)
    unfinished = bench.unfinished()
    return time.monotonic(), unfinished


def _stored(bench: Bench, stored: int) -> Iterator[float]:
    """Time the head of a backlog, which is topped up to its full size before each turn."""
    backlog = bench.stamps.reserve(0)
    while True:
        added = bench.stamps.reserve(stored - len(backlog))
        bench.fill(added, tasks=[bench.noop])
        backlog = range(backlog.start, added.stop)
        bench.start_worker(Setup())
        began, waiting = _backlog_after(bench, backlog[: _WINDOW // 10])
        ended, left = _backlog_after(bench, backlog[:_WINDOW])
        bench.stop_worker(grace=5)
        ran = max(index for index, stamp in enumerate(bench.stamps.read(backlog)) if stamp)
        backlog = backlog[ran + 1 :]
        yield (waiting - left) / (ended - began)


def _throttled(bench: Bench, count: int) -> Iterator[float]:
    throttled = bench.stamps.reserve(count)
    bench.fill(throttled, tasks=["throttled"])
    while True:
        drain = bench.drain_exactly(
            _WINDOW, Setup(Profile.THROTTLED), partial(bench.fill, tasks=[bench.noop]), keep=True
        )
        if (ran := sum(map(bool, bench.stamps.read(throttled)))) > 1:
            raise ChildProcessError(f"{ran} jobs ran under a limit of one an hour")
        yield drain.rate


def _keyed(bench: Bench, keys: int) -> Iterator[float]:
    while True:
        drain = bench.drain_exactly(
            max(_KEYS), Setup(), partial(bench.fill, order="fill_with", option="key", keys=keys)
        )
        bench.reset()
        yield drain.rate


def run_stored(bench: Bench) -> None:
    _in_turns(bench, "stored", _STORED, _stored, 3 * bench.runs)


def run_throttled(bench: Bench) -> None:
    _in_turns(bench, "throttled", _THROTTLED, _throttled, 3 * bench.runs)


def run_keys(bench: Bench) -> None:
    _in_turns(bench, "keys", _KEYS, _keyed, bench.runs)
