"""A job, as the TaskResult that Django's Tasks framework expects."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, TypeAlias

from django.conf import settings
from django.utils import timezone

from flexiq_redis.contrib.django.framework import Task, TaskError, TaskResult, TaskResultStatus
from flexiq_redis.model.codec import Codec
from flexiq_redis.model.errors import JobCancelled, JobFailed
from flexiq_redis.model.job import Failure, JobInfo, JobStatus

# Quoted, as only the backport's classes are generic.
DjangoTask: TypeAlias = "Task[Any, Any]"
Result: TypeAlias = "TaskResult[Any]"

_STATUSES = {
    JobStatus.PENDING: "READY",
    JobStatus.FAILED: "READY",
    JobStatus.RUNNING: "RUNNING",
    JobStatus.COMPLETE: "SUCCESSFUL",
    JobStatus.DEAD: "FAILED",
    JobStatus.CANCELLED: "FAILED",
}


def class_path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def local(instant: datetime | None) -> datetime | None:
    return instant if instant is None or settings.USE_TZ else timezone.make_naive(instant)


def update(result: Result, **fields: Any) -> Result:
    """The class is frozen, and Django's own backends fill it in this way."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)
    return result


def new_result(task: DjangoTask, job_id: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Result:
    return TaskResult(
        task=task,
        id=job_id,
        status=TaskResultStatus("READY"),
        enqueued_at=None,
        started_at=None,
        finished_at=None,
        last_attempted_at=None,
        args=list(args),
        kwargs=dict(kwargs),
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def _error(failure: Failure) -> TaskError:
    """The summary gives the exception's bare name, and the traceback its module."""
    name = re.escape(failure.error.partition(":")[0])
    paths = re.findall(rf"^(?:  \| )?((?:[\w<>]+\.)*{name})(?::|$)", failure.traceback, re.MULTILINE)
    path = class_path(JobFailed) if not paths else paths[-1] if "." in paths[-1] else f"builtins.{paths[-1]}"
    return TaskError(exception_class_path=path, traceback=failure.traceback or failure.error)


def stored_result(task: DjangoTask, job: JobInfo, codec: Codec) -> Result:
    """For a job that was read with its payload, result and history. Arguments that have been trimmed read as none."""
    errors = [_error(failure) for failure in job.history]
    workers = [failure.worker for failure in job.history]
    if job.status in (JobStatus.RUNNING, JobStatus.COMPLETE):
        workers.append(job.worker or "")
    elif job.status is JobStatus.CANCELLED or (job.status is JobStatus.DEAD and not errors):
        kind = JobCancelled if job.status is JobStatus.CANCELLED else JobFailed
        errors.append(TaskError(exception_class_path=class_path(kind), traceback=job.error or ""))
    return update(
        new_result(task, job.id, *(((), {}) if job.payload is None else codec.decode_call(job.payload))),
        status=TaskResultStatus(_STATUSES[job.status]),
        enqueued_at=local(job.created_at),
        started_at=local(job.started_at),
        last_attempted_at=local(job.started_at),
        finished_at=local(job.finished_at),
        errors=errors,
        worker_ids=workers,
        _return_value=codec.decode_value(job.result or b""),
    )
