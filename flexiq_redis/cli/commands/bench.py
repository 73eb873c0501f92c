"""`bench`: this library's speed on the user's own Redis."""

from datetime import timedelta

from flexiq_redis.api.wire import Document
from flexiq_redis.cli.command import command
from flexiq_redis.cli.flags import duration_option
from flexiq_redis.cli.rendering.output import note, print_grid
from flexiq_redis.cli.session import Session
from flexiq_redis.cli.signals import interrupted_by_sigterm
from flexiq_redis.model.units import to_ms


def _print(figures: Document) -> None:
    def rate(key: str) -> tuple[str, str]:
        return f"{figures[key]['perSecond']:,} jobs/s", f"{figures[key]['jobs']:,}"

    def wait(key: str) -> tuple[str, str]:
        found = figures[key]
        return ", ".join(f"p{p} {found[f'p{p}Ms']:.2f} ms" for p in (50, 90, 99)), f"{found['jobs']:,}"

    size = figures.get("bytesPerPendingJob")
    rows = [
        ("round trip to Redis", f"{figures['roundTripMs']:.2f} ms", None),
        ("enqueue, one at a time", *rate("enqueueOne")),
        ("enqueue, in bulk", *rate("enqueueBulk")),
        ("drain, one worker process", *rate("drain")),
        ("enqueue to start", *wait("enqueueToStart")),
        ("enqueue to result", *wait("enqueueToResult")),
        ("memory per pending job", size and f"{size:,} bytes", size and rate("enqueueBulk")[1]),
    ]
    print_grid(["measure", "figure", "jobs"], rows)


@command("bench", "bench", "bench --url redis://cache.internal:6379 --json")
@duration_option("--stage", "The longest that each of the four stages may take.", default="3s")
def bench(session: Session, stage: timedelta) -> None:
    """Measure throughput, latency and memory on your Redis.

    It runs no-op jobs through one worker process in a scratch namespace, which it then removes. It loads
    Redis fully for some seconds, so other clients will be slower meanwhile.
    """
    seconds = to_ms(stage, "--stage", minimum=10) / 1000
    session.require_redis("bench")

    from flexiq_redis.cli.commands.bench_run import measure

    with interrupted_by_sigterm():
        figures = measure(session.queue.core.settings, seconds, note)
    session.show(figures, _print)
