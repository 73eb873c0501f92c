"""The dead letters. Each is a job, and has a job's document."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

from flexiq_redis.api.documents import job_document, outcomes_document, page_document, report_progress
from flexiq_redis.api.jobs import Ids, Listing, Matching, OneJob, Where
from flexiq_redis.api.registry import Scope, operation
from flexiq_redis.api.wire import Document, document, int64
from flexiq_redis.client.queue import Queue
from flexiq_redis.model.reports import DeadGroup
from flexiq_redis.store.plan import Plan


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplayMatching(Matching):
    spread: Annotated[timedelta | None, "The jobs fall due evenly over this time"] = None


@operation("dlq.summary", "GET", "/v1/dlq:summary", Scope.INSPECT)
def summary(queue: Queue, params: Where) -> Plan[Document]:
    """Count dead letters by queue, task and error, the largest group first."""
    return groups_document((yield from queue.dlq.plan_summary(**params.filter)))


def groups_document(groups: Sequence[DeadGroup]) -> Document:
    return {
        "groups": [
            int64(count=g.count)
            | document(queue=g.queue, task_name=g.task, error=g.error)
            | document(first_at=g.first_at, last_at=g.last_at, example_id=g.example_id)
            for g in groups
        ]
    }


@operation("dlq.list", "GET", "/v1/dlq", Scope.INSPECT)
def list_dead(queue: Queue, params: Listing) -> Plan[Document]:
    """List dead letters, the most recently dead first."""
    page = yield from queue.dlq.plan_list(limit=params.limit, page_token=params.page_token, **params.filter)
    return page_document(queue, page)


@operation("dlq.show", "GET", "/v1/dlq/{id}", Scope.INSPECT)
def show(queue: Queue, params: OneJob) -> Plan[Document]:
    """Read a dead letter, with its failed attempts."""
    return {"job": job_document(queue, (yield from queue.dlq.plan_show(params.id, payload=params.payload)))}


@operation("dlq.replay", "POST", "/v1/dlq:replay", Scope.ADMIN, changes=True)
def replay(queue: Queue, params: Ids) -> Plan[Document]:
    """Enqueue dead letters again. Each keeps its id and history, and has its retries afresh."""
    return outcomes_document(queue, (yield from queue.dlq.plan_replay(*params.ids)))


@operation("dlq.delete", "POST", "/v1/dlq:delete", Scope.ADMIN, changes=True)
def delete(queue: Queue, params: Ids) -> Plan[Document]:
    """Delete dead letters."""
    return outcomes_document(queue, (yield from queue.dlq.plan_delete(*params.ids)))


@operation("dlq.replay_matching", "POST", "/v1/dlq:replayMatching", Scope.ADMIN, changes=True, streams=True)
def replay_matching(queue: Queue, params: ReplayMatching) -> Plan[None]:
    """Replay every dead letter that matches, reporting progress."""
    plan = queue.dlq.plan_replay_all(
        all=params.all, limit=params.limit, dry_run=params.dry_run, spread=params.spread, **params.filter
    )
    return report_progress(plan, dry_run=params.dry_run)


@operation("dlq.purge", "POST", "/v1/dlq:purge", Scope.ADMIN, changes=True, streams=True)
def purge(queue: Queue, params: Matching) -> Plan[None]:
    """Delete every dead letter that matches, reporting progress."""
    plan = queue.dlq.plan_purge(all=params.all, limit=params.limit, dry_run=params.dry_run, **params.filter)
    return report_progress(plan, dry_run=params.dry_run)
