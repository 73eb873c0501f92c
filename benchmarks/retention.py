"""Our retention budget, made small enough to fill in seconds. These run in our producer, through `Bench.call`."""

from benchmarks.systems import KEPT_JOBS
from flexiq_redis import Queue, Retention

# The budget counts a finished job as its body and 400 bytes.
_JOB_BYTES = 500
# Enough jobs to overflow it, whatever the size of their bodies.
OVERFLOW = KEPT_JOBS * 13 // 10


def shrink(queue: Queue) -> None:
    queue.retention.set(Retention(budget=KEPT_JOBS * _JOB_BYTES))


def check_full(queue: Queue) -> None:
    kept, completed = queue.stats().completed, sum(row.completed for row in queue.queues.totals())
    if kept >= completed:
        raise ValueError(f"the retention budget is not full: all {completed} completed jobs are kept")
