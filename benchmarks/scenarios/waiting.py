"""Jobs that spend their time waiting, where what counts is how full the worker keeps its slots."""

from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench, Setup
from benchmarks.systems import Profile

COLUMNS = {"rate": "Jobs/s", "redis": "Redis CPU per job, µs"}
# Each is named for its task.
VARIANTS = {
    "wait20": "waiting 20 ms, 1,000 at a time",
    "wait10": "waiting 10 ms, 100 at a time",
    "block2": "blocking 2 ms, 8 at a time",
}
# The worker's profile, and a first guess at its rate.
_WORKERS = {
    "wait20": (Profile.THOUSAND_SLOTS, 12_000),
    "wait10": (Profile.IO, 7000),
    "block2": (Profile.EIGHT_SLOTS, 3000),
}


def run(bench: Bench) -> Iterator[None]:
    for task in (task for task in VARIANTS if task in bench.effort.variants):
        profile, guess = _WORKERS[task]
        for _ in range(bench.runs):
            with bench.measuring(f"waiting.{task}"):
                # Longer than other drains, because these jobs end in waves and a short drain holds few of them.
                fill = partial(bench.fill, tasks=[task])
                drain = bench.drain(Setup(profile), fill, seconds=3 * bench.seconds, guess=guess)
                bench.record(f"waiting.{task}.rate", drain.rate)
                bench.record(f"waiting.{task}.redis", drain.redis_to_run)
                bench.say(f"{task} {drain.rate:,.0f}/s, Redis {drain.redis_to_run:.1f} µs a job")
            yield
