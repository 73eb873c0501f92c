"""From the enqueue call to the task's first line, and to the caller holding its result."""

import math

from benchmarks.bench import DEADLINE, Bench, Setup
from benchmarks.results import percentile
from benchmarks.systems import FLOOR, SYSTEMS, Profile

RATES = {"idle": 200, "loaded": 1000}
PAIRED = {"paired.ours": "Ours", "paired.floor": "The floor"}
# Enough callers that the schedule holds while earlier jobs are in flight.
_CALLERS = {Profile.START: 4, Profile.RESULT: 32}


def columns(prefix: str) -> dict[str, str]:
    return {
        f"{prefix}.{load}.{rank}": f"{rate:,}/s {rank}"
        for load, rate in RATES.items()
        for rank in ("p50", "p99", "p999")
    } | {f"{prefix}.{load}.p999": f"{rate:,}/s p99.9" for load, rate in RATES.items()}


def _sample(bench: Bench, setup: Setup, rate: int, count: int) -> list[float]:
    wait = setup.profile is Profile.RESULT
    slots = bench.stamps.reserve(count)
    sent, done = bench.ask(
        "pace",
        proxied=setup.proxied,
        task="echo" if wait else bench.noop,
        first=slots.start,
        count=count,
        rate=rate,
        callers=_CALLERS[setup.profile],
        wait=wait,
    )
    started = bench.stamps.wait(slots, DEADLINE)
    return [(end - begin) * 1000 for begin, end in zip(sent, done if wait else started, strict=True)]


def measure(bench: Bench, metric: str, setup: Setup, rate: int) -> None:
    with bench.measuring(metric):
        bench.idle_worker(setup)
        _sample(bench, setup, rate, 2 * _CALLERS[setup.profile])  # Every caller connects.
        pooled = []
        for _ in range(bench.runs):
            samples = _sample(bench, setup, rate, max(1, round(rate * bench.seconds)))
            bench.record(f"{metric}.p50", percentile(samples, 50))
            bench.record(f"{metric}.p99", percentile(samples, 99))
            pooled += samples
        # One run has too few samples for this rank.
        bench.record(f"{metric}.p999", percentile(pooled, 99.9))
        bench.record(f"{metric}.samples", len(pooled))


def run_start(bench: Bench) -> None:
    for load, rate in RATES.items():
        measure(bench, f"start.{load}", Setup(Profile.START), rate)


def run_paired(bench: Bench) -> None:
    """Takes turns with the floor every quarter of a second, as a machine's speed can drift within a minute."""
    setup, rate = Setup(Profile.START), RATES["idle"]
    with bench.measuring("paired"), bench.beside(SYSTEMS[FLOOR]) as floor:
        bench.idle_worker(setup)
        floor.start_worker(setup)
        samples: dict[str, list[float]] = {"paired.ours": [], "paired.floor": []}
        for turn in range(1 + math.ceil(8 * bench.runs * bench.seconds)):
            for side, pooled in zip((bench, floor), samples.values(), strict=True):
                block = _sample(side, setup, rate, rate // 4)
                pooled += block if turn else []  # The first turn connects.
        for metric, pooled in samples.items():
            bench.record(metric, percentile(pooled, 50))


def run_result(bench: Bench) -> None:
    for load, rate in RATES.items():
        measure(bench, f"result.{load}", Setup(Profile.RESULT), rate)
