"""How fast one process enqueues, with no worker running."""

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.systems import FLOOR

COLUMNS = {
    "enqueue.single": "One at a time",
    "enqueue.bulk": "Bulk",
    "enqueue.concurrent": "100 asyncio callers",
    "enqueue.bulk.bytes": "Redis bytes per pending job",
}
_ORDERS: dict[str, tuple[str, dict[str, int]]] = {
    "single": ("enqueue_singly", {}),
    "bulk": ("enqueue_bulk", {}),
    "concurrent": ("enqueue_concurrently", {"callers": 100}),
}


def measure(bench: Bench, prefix: str, seconds: float, *, proxied: bool = False) -> Iterator[None]:
    for mode, (order, arguments) in _ORDERS.items():
        if mode == "concurrent" and bench.system.name == FLOOR:
            continue
        metric = f"{prefix}.{mode}"
        with bench.measuring(metric):
            bench.reset()
            # Opens connections and loads scripts. Bulk finds that done, and one batch can take a second.
            warm_up, extra = _ORDERS["single" if mode == "bulk" else mode]
            bench.ask(warm_up, proxied=proxied, task=bench.noop, seconds=seconds / 4, **extra)
            for _ in range(bench.runs):
                bench.reset()
                before = bench.server.data_bytes()
                count, elapsed = bench.ask(order, proxied=proxied, task=bench.noop, seconds=seconds, **arguments)
                bench.record(metric, count / elapsed)
                if mode == "bulk" and not proxied:
                    bench.record(f"{metric}.bytes", (bench.server.data_bytes() - before) / count)
                yield


def run(bench: Bench) -> Iterator[None]:
    return measure(bench, "enqueue", bench.seconds / 2)
