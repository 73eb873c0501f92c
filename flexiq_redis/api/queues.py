"""What queues hold and do, and pausing them or their tasks."""

from dataclasses import dataclass
from datetime import timedelta

from flexiq_redis.api.authorization import Place, Touches
from flexiq_redis.api.registry import READERS, Scope, operation
from flexiq_redis.api.wire import Document, document, int64
from flexiq_redis.client.queue import Queue
from flexiq_redis.model.names import queue_name
from flexiq_redis.model.reports import Activity, Counts
from flexiq_redis.store.plan import Plan

_COUNTS = (
    *("pending", "running", "completed", "failed", "dead", "cancelled"),
    *("ready", "throttled", "scheduled", "blocked", "aggregating", "unserved"),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class AnyQueue:
    queue: str | None = None

    def touches(self) -> Touches:
        return Touches(places=(Place(self.queue),))


@dataclass(frozen=True, slots=True, kw_only=True)
class OneQueue:
    queue: str

    def touches(self) -> Touches:
        return Touches(places=(Place(self.queue),))


@dataclass(frozen=True, slots=True, kw_only=True)
class OneTask:
    task: str

    def touches(self) -> Touches:
        return Touches(places=(Place(task=self.task),))


@dataclass(frozen=True, slots=True, kw_only=True)
class Keys(AnyQueue):
    limit: int = 100


@dataclass(frozen=True, slots=True, kw_only=True)
class Throughput(AnyQueue):
    window: timedelta = timedelta(minutes=5)
    by_minute: bool = False


def _counts(row: Counts) -> Document:
    about = document(queue=row.queue, task_name=row.task, paused=row.paused, oldest_ready=row.oldest_ready)
    return about | int64(**{name: getattr(row, name) for name in _COUNTS})


def _activity(row: Activity) -> Document:
    def mean(seconds: float) -> timedelta | None:
        return timedelta(seconds=seconds / row.attempts) if row.attempts else None

    return (
        document(queue=row.queue, since=row.since, until=row.until, per_minute=round(row.per_minute, 2))
        | int64(finished=row.finished, completed=row.completed, dead=row.dead, cancelled=row.cancelled)
        | int64(retried=row.retried, attempts=row.attempts)
        | document(mean_wait=mean(row.wait_seconds), mean_run=mean(row.run_seconds))
    )


@operation("queues.stats", "GET", "/v1/stats", *READERS)
def stats(queue: Queue, params: AnyQueue) -> Plan[Document]:
    """Count the jobs of one queue, or of the whole namespace, by state."""
    return _counts((yield from queue.queues.plan_stats(params.queue)))


@operation("queues.list", "GET", "/v1/queues", Scope.INSPECT)
def list_queues(queue: Queue, params: AnyQueue) -> Plan[Document]:
    """List queues, with their counts."""
    wanted = None if params.queue is None else queue_name(params.queue)
    return {"queues": [_counts(row) for row in (yield from queue.queues.plan_list()) if wanted in (None, row.queue)]}


@operation("queues.by_task", "GET", "/v1/stats:byTask", Scope.INSPECT)
def by_task(queue: Queue, params: AnyQueue) -> Plan[Document]:
    """Count jobs for each task of each queue."""
    return {"tasks": [_counts(row) for row in (yield from queue.queues.plan_by_task(params.queue))]}


@operation("queues.by_key", "GET", "/v1/stats:byKey", Scope.INSPECT)
def by_key(queue: Queue, params: Keys) -> Plan[Document]:
    """List the concurrency keys with the most pending jobs."""
    return {
        "keys": [
            document(queue=row.queue, key=row.key) | int64(pending=row.pending, running=row.running, failed=row.failed)
            for row in (yield from queue.queues.plan_by_key(params.queue, limit=params.limit))
        ]
    }


@operation("queues.throughput", "GET", "/v1/throughput", Scope.INSPECT)
def throughput(queue: Queue, params: Throughput) -> Plan[Document]:
    """Count what each queue finished lately, in all or minute by minute."""
    rows = yield from queue.queues.plan_throughput(params.window, queue=params.queue, by_minute=params.by_minute)
    return document(window=params.window, queues=[_activity(row) for row in rows])


@operation("queues.pause", "POST", "/v1/queues:pause", Scope.ADMIN, changes=True)
def pause_queue(queue: Queue, params: OneQueue) -> Plan[Document]:
    """Start no more of a queue's jobs. Those running finish."""
    yield from queue.queues.plan_pause(params.queue)
    return {"queue": _counts((yield from queue.queues.plan_stats(params.queue)))}


@operation("queues.resume", "POST", "/v1/queues:resume", Scope.ADMIN, changes=True)
def resume_queue(queue: Queue, params: OneQueue) -> Plan[Document]:
    """Lift a queue's pause."""
    yield from queue.queues.plan_resume(params.queue)
    return {"queue": _counts((yield from queue.queues.plan_stats(params.queue)))}


def _task(queue: Queue, task: str, *, paused: bool) -> Plan[Document]:
    yield from queue.tasks.plan_pause(task) if paused else queue.tasks.plan_resume(task)
    rows = [row for row in (yield from queue.queues.plan_by_task()) if row.task == task]
    return {"task": {"taskName": task} | _counts(Counts.sum(rows, paused=paused))}


@operation("tasks.pause", "POST", "/v1/tasks:pause", Scope.ADMIN, changes=True)
def pause_task(queue: Queue, params: OneTask) -> Plan[Document]:
    """Start no more of a task's jobs, in any queue."""
    return _task(queue, params.task, paused=True)


@operation("tasks.resume", "POST", "/v1/tasks:resume", Scope.ADMIN, changes=True)
def resume_task(queue: Queue, params: OneTask) -> Plan[Document]:
    """Lift a task's pause."""
    return _task(queue, params.task, paused=False)
