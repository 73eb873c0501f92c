"""The documents that several areas share: a job, a page, outcomes and progress."""

from collections.abc import Sequence
from contextlib import suppress

from flexiq_redis.api.registry import emit, relay
from flexiq_redis.api.wire import Document, document, error_document, int64
from flexiq_redis.client.queue import Queue
from flexiq_redis.model.codec import Codec
from flexiq_redis.model.errors import KeyMissing, UndecodablePayload
from flexiq_redis.model.job import JobInfo, JobStatus, Outcome, Page, Waiting
from flexiq_redis.model.reports import Progress
from flexiq_redis.store.plan import Plan


def status_name(status: JobStatus) -> str:
    return f"JOB_STATUS_{status.name}"


def waiting_name(waiting: Waiting | None) -> str | None:
    return None if waiting is None else f"WAITING_{waiting.name}"


def readable(codec: Codec, payload: bytes | None, result: bytes | None) -> Document:
    """`args`, `kwargs` and `returnValue`, for as much as this process can open."""
    found = Document()
    with suppress(KeyMissing, UndecodablePayload):
        if payload is not None:
            found["args"], found["kwargs"] = codec.readable_call(payload)
    with suppress(KeyMissing, UndecodablePayload):
        if result is not None:
            found["returnValue"] = codec.readable_value(result)
    return found


def job_document(queue: Queue, job: JobInfo, *, result: bool = False) -> Document:
    """With `result`, a complete job that stored nothing is shown to have returned null."""
    returned = (job.result or b"") if result and job.status is JobStatus.COMPLETE else None
    history = [
        document(at=f.at, attempt=f.attempt, worker=f.worker or None, error=f.error, traceback=f.traceback or None)
        for f in job.history
    ]
    fields = document(
        id=job.id,
        namespace=queue.namespace,
        queue=job.queue,
        task_name=job.task,
        status=status_name(job.status),
        waiting=waiting_name(job.waiting),
        priority=job.priority,
        retry_count=job.retry_count,
        max_retries=job.max_retries,
        timeout=job.timeout,
        created_at=job.created_at,
        scheduled_at=job.scheduled_at,
        started_at=job.started_at,
        completed_at=job.finished_at,
        expires_at=job.expires_at,
        result_ttl=job.result_ttl,
        worker=job.worker,
        claim=job.claim or None,
        progress=job.progress,
        error=job.error,
        cause=job.cause,
        lost_count=job.lost_count or None,
        replay_count=job.replay_count or None,
        cancel_requested=job.cancel_requested,
        has_deps=job.has_dependencies,
        unique_key=job.unique_key,
        concurrency_key=job.concurrency_key,
        batch_key=job.batch_key or None,
        metadata=job.metadata,
        notes=job.notes,
        headers=dict(job.headers) or None,
        served=job.served,
        payload=job.payload,
        result=returned or None,
        history=history or None,
    )
    return dict(sorted((fields | readable(queue.codec, job.payload, returned)).items()))


def page_document(queue: Queue, page: Page[JobInfo]) -> Document:
    return document(jobs=[job_document(queue, job) for job in page.items], next_page_token=page.next_token)


def outcomes_document(queue: Queue, outcomes: Sequence[Outcome]) -> Document:
    """An outcome for each id, in order. A lone id's job is also at the top, where `jobs.get` has it."""
    each = [
        document(
            id=outcome.id,
            job=outcome.job and job_document(queue, outcome.job),
            error=outcome.error and error_document(outcome.error),
        )
        for outcome in outcomes
    ]
    return document(job=each[0].get("job") if len(each) == 1 else None, outcomes=each)


def report_progress(change: Plan[Progress], *, dry_run: bool) -> Plan[None]:
    """Emits a change's progress. The last document has `done` true."""

    def describe(progress: Progress, done: bool = False) -> Document:
        counts = int64(matched=progress.matched, changed=progress.changed, refused=progress.refused)
        return counts | document(first_refusal=progress.first_refusal, dry_run=dry_run, done=done)

    yield emit([describe((yield from relay(change, describe)), done=True)])
