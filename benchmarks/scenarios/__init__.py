"""Every scenario, in the order they run. A new one is a module here and a line in `SCENARIOS`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from benchmarks.bench import Bench
from benchmarks.scenarios import drain, enqueue, flow, http, latency, pauses, proxied, scale


@dataclass(frozen=True, slots=True)
class Scenario:
    title: str
    run: Callable[[Bench], None]
    # The metrics that it records, with their headings.
    columns: Mapping[str, str]
    ours_only: bool = False


SCENARIOS = {
    "enqueue": Scenario("Enqueue, jobs/s", enqueue.run, enqueue.COLUMNS),
    "drain": Scenario("Drain, jobs/s", drain.run, drain.COLUMNS),
    "start": Scenario("Enqueue to start, ms", latency.run_start, latency.columns("start")),
    "paired": Scenario(
        "Enqueue to start at 200/s, taking turns with the floor, p50 ms",
        latency.run_paired,
        latency.PAIRED,
        ours_only=True,
    ),
    "result": Scenario("Enqueue to result, ms", latency.run_result, latency.columns("result")),
    "proxied": Scenario("Through a proxy that adds 1 ms", proxied.run, proxied.COLUMNS),
    "delayed": Scenario("Lateness of delayed jobs, ms", flow.run_delayed, flow.DELAYED, ours_only=True),
    "chain": Scenario("A chain of 1,000 steps", flow.run_chain, flow.CHAIN, ours_only=True),
    "stored": Scenario("Drain by jobs stored, jobs/s", scale.run_stored, scale.STORED, ours_only=True),
    "throttled": Scenario("Drain beside throttled jobs, jobs/s", scale.run_throttled, scale.THROTTLED, ours_only=True),
    "keys": Scenario("Drain over concurrency keys, jobs/s", scale.run_keys, scale.KEYS, ours_only=True),
    "pauses": Scenario("The longest wait of a PING, ms", pauses.run, pauses.COLUMNS, ours_only=True),
    "http": Scenario("Enqueue through one server process, jobs/s", http.run, http.COLUMNS, ours_only=True),
}
