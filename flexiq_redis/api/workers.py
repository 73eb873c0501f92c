"""The workers that are running."""

from dataclasses import dataclass

from flexiq_redis.api.registry import NoParams, Scope, operation
from flexiq_redis.api.wire import Document, document
from flexiq_redis.client.queue import Queue
from flexiq_redis.model.reports import WorkerInfo
from flexiq_redis.store.plan import Plan


@dataclass(frozen=True, slots=True, kw_only=True)
class OneWorker:
    id: str


def _worker(worker: WorkerInfo) -> Document:
    return document(
        id=worker.id,
        status="WORKER_STATUS_DRAINING" if worker.draining else "WORKER_STATUS_ACTIVE",
        host=worker.host,
        pid=worker.pid,
        version=worker.version,
        queues=list(worker.queues),
        weights=dict(worker.queues),
        tasks=worker.tasks,
        concurrency=worker.concurrency,
        processes=worker.processes,
        running=worker.running,
        started_at=worker.started_at,
        seen_at=worker.seen_at,
    )


@operation("workers.list", "GET", "/v1/workers", Scope.INSPECT)
def list_workers(queue: Queue, params: NoParams) -> Plan[Document]:
    """List the workers that have renewed their lease in time."""
    return {"workers": [_worker(worker) for worker in (yield from queue.workers.plan_list())]}


@operation("workers.drain", "POST", "/v1/workers:drain", Scope.ADMIN, changes=True)
def drain(queue: Queue, params: OneWorker) -> Plan[Document]:
    """Have a worker stop claiming, finish what it holds, and exit."""
    return {"worker": _worker((yield from queue.workers.plan_drain(params.id)))}
