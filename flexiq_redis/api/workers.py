"""The workers that are running."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Literal, Self

from flexiq_redis.api.message import Message, Prefixed
from flexiq_redis.api.registry import NoParams, Params, Scope, operation
from flexiq_redis.model.reports import WorkerInfo
from flexiq_redis.queue import Queue
from flexiq_redis.store.plan import Plan


class OneWorker(Params):
    id: str


class Worker(Message):
    id: str
    status: Annotated[Literal["active", "draining", "stalled"], Prefixed("WORKER_STATUS")]
    host: str
    pid: int
    version: str
    queues: Sequence[str]
    weights: Mapping[str, int]
    tasks: Sequence[str] | None
    concurrency: int
    processes: int
    running: int
    started_at: datetime
    seen_at: datetime

    @classmethod
    def of(cls, worker: WorkerInfo) -> Self:
        status = "draining" if worker.draining else "stalled" if worker.stalled else "active"
        return cls.like(worker, status=status, queues=list(worker.queues), weights=worker.queues)


class WorkerAnswer(Message):
    worker: Worker


class WorkerList(Message):
    workers: Sequence[Worker]


@operation("workers.list", "GET", "/v1/workers", Scope.INSPECT)
def list_workers(queue: Queue, params: NoParams) -> Plan[WorkerList]:
    """List the workers that have renewed their lease in time."""
    return WorkerList(workers=[Worker.of(worker) for worker in (yield from queue.workers.plan_list())])


@operation("workers.drain", "POST", "/v1/workers:drain", Scope.ADMIN, changes=True)
def drain(queue: Queue, params: OneWorker) -> Plan[WorkerAnswer]:
    """Have a worker stop claiming, finish what it holds, and exit."""
    return WorkerAnswer(worker=Worker.of((yield from queue.workers.plan_drain(params.id))))
