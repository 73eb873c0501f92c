"""How fast one worker process empties a backlog."""

from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench, Setup
from benchmarks.systems import FLOOR, Profile

COLUMNS = {
    "drain.sync": "No-op, sync",
    "drain.async": "No-op, async",
    "drain.mixed": "20 mixed tasks",
    "drain.payload": "1 KB payloads",
    "drain.io": "10 ms of I/O",
    "drain.cpu": "Redis CPU per job, µs",
}


def run(bench: Bench) -> Iterator[None]:
    cases = {style: ([f"noop_{style}"], 0, Setup()) for style in bench.system.styles}
    cases["payload"] = ([bench.noop], 1024, Setup())
    if bench.system.name != FLOOR:
        cases["mixed"] = ([f"mixed{number}" for number in range(20)], 0, Setup())
        cases["io"] = (["io"], 0, Setup(Profile.IO))
    for case, (tasks, padding, setup) in cases.items():
        with bench.measuring(f"drain.{case}"):
            for _ in range(bench.runs):
                fill = partial(bench.fill, tasks=tasks, padding=padding)
                drain = bench.drain(setup, fill, seconds=bench.seconds)
                bench.record(f"drain.{case}", drain.rate)
                bench.record(f"drain.{case}.tail", drain.tail * 1000)
                if case == bench.system.styles[0]:
                    bench.record("drain.cpu", drain.redis_to_enqueue + drain.redis_to_run)
                yield
