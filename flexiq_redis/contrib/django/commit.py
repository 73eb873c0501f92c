"""Enqueues a job once the rows that it needs can be seen."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar, Unpack

from django.db import transaction

from flexiq_redis.client.job import Job
from flexiq_redis.client.task import AnyTask
from flexiq_redis.contrib.django.project import queue
from flexiq_redis.model.options import JobOptions
from flexiq_redis.queue import Task

P = ParamSpec("P")
R = TypeVar("R")


def after_commit(action: Callable[[], None], using: str | None) -> None:
    # Outside a transaction, on_commit would connect to the database only to find that out.
    if transaction.get_connection(using).in_atomic_block:
        transaction.on_commit(action, using)
    else:
        action()


def prepare(
    task: AnyTask | str, args: Sequence[Any], kwargs: Mapping[str, Any] | None, options: JobOptions
) -> tuple[Job[Any], Callable[[], None]]:
    """Checks and encodes a job now, while an error can still roll the transaction back. The function sends it."""
    producer = task.producer if isinstance(task, Task) else queue.producer
    draft = producer.draft(producer.prepare(task, options)[1], args, kwargs)
    job: Job[Any] = Job(producer.core, draft[1])

    def send() -> None:
        sent = producer.core.transport.run(producer.write_one(draft))
        job.id, job.deduplicated = sent.id, sent.deduplicated

    return job, send


def enqueue_on_commit(
    task: AnyTask | str,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    using: str | None = None,
    **options: Unpack[JobOptions],
) -> Job[Any]:
    """Enqueues when the transaction on database `using` commits, never if it rolls back, and at once outside one."""
    job, send = prepare(task, args, kwargs, options)
    after_commit(send, using)
    return job


def delay_on_commit(task: Task[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
    """`task.delay(…)`, when the default database commits."""
    return enqueue_on_commit(task, args, kwargs)
