"""Jobs that wait: for their time, and for each other."""

from benchmarks.bench import DEADLINE, Bench, Setup
from benchmarks.results import percentile

DELAYED = {"delayed.min": "min", "delayed.p50": "p50", "delayed.p99": "p99", "delayed.max": "max"}
CHAIN = {"chain.step": "ms a step"}
_RATE = 200
_STEPS = 1000


def run_delayed(bench: Bench) -> None:
    with bench.measuring("delayed"):
        bench.idle_worker(Setup())
        late = []
        for _ in range(bench.runs):
            slots = bench.stamps.reserve(max(1, round(_RATE * bench.seconds)))
            due = bench.ask("enqueue_delayed", first=slots.start, count=len(slots), rate=_RATE, delay=0.25)
            started = bench.stamps.wait(slots, DEADLINE)
            late += [(start - time) * 1000 for time, start in zip(due, started, strict=True)]
        # Pooled, so that one early or late job in any run shows.
        for name, percent in {"min": 0, "p50": 50, "p99": 99, "max": 100}.items():
            bench.record(f"delayed.{name}", percentile(late, percent))


def run_chain(bench: Bench) -> None:
    with bench.measuring("chain"):
        bench.idle_worker(Setup())
        for _ in range(bench.runs):
            bench.record("chain.step", bench.ask("run_chain", deadline=35, steps=_STEPS) * 1000 / _STEPS)
