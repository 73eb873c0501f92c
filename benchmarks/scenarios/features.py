"""What one item of every feature costs, through each door, alone and among many."""

from collections.abc import Iterator

from benchmarks.bench import Bench, Setup
from benchmarks.features import DOORS, FEATURES, measure

VARIANTS = {name: f"{feature.label} ({feature.large:,})" for name, feature in FEATURES.items()}
LARGE = {f"{door}.large": f"{label}, large" for door, label in DOORS.items()}
COLUMNS = {**LARGE, "redis": "Redis CPU, large", **{f"{door}.small": f"{label}, one" for door, label in DOORS.items()}}
# One item takes too little time for a single timing, but not through the command line, which starts a process.
_SMALL_REPEATS = 3


def _timings(bench: Bench, port: int, name: str, count: int) -> Iterator[tuple[str, float, float]]:
    """Each door that offers this case, with the time that it took and Redis's CPU, in µs."""
    feature, offered = FEATURES[name], list(DOORS)
    for door in DOORS:
        for _ in range(_SMALL_REPEATS if count == 1 and door != "cli" else 1):
            if door not in offered:
                break
            bench.idle_worker(Setup()) if feature.needs_worker else bench.reset()
            answer = bench.call(
                measure, name=name, door=door, count=count, url=bench.server.url, port=port, deadline=90
            )
            offered = answer["doors"]
            if door in offered:
                yield door, answer["seconds"] * 1e6, answer["redis"] * 1e6


def _measure(bench: Bench, port: int, name: str) -> None:
    count, start_up = FEATURES[name].large, 0.0
    for door, elapsed, _ in _timings(bench, port, name, 1):
        bench.record(f"features.{name}.{door}.small", elapsed)
        start_up = elapsed if door == "cli" else start_up
    for index, (door, elapsed, redis) in enumerate(_timings(bench, port, name, count)):
        # Starting the command takes longer than most large cases, and would hide what their items cost.
        bench.record(f"features.{name}.{door}.large", max(0, elapsed - (start_up if door == "cli" else 0)) / count)
        if index == 0:
            bench.record(f"features.{name}.redis", redis / count)


def run(bench: Bench) -> Iterator[None]:
    """Once, whatever the number of runs: this finds what stands out, and the other scenarios measure closely."""
    wanted = [name for name in FEATURES if name in bench.effort.variants]
    with bench.measuring("features"), bench.serving() as port:
        for name in sorted(wanted, key=lambda name: FEATURES[name].needs_worker):
            with bench.measuring(f"features.{name}"):
                _measure(bench, port, name)
            yield
