"""An operator's overrides of tasks and queues. They apply at once, to waiting jobs too."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

from flexiq_redis.api.authorization import Place, Touches
from flexiq_redis.api.enqueue import backoff
from flexiq_redis.api.queues import OneQueue, OneTask
from flexiq_redis.api.registry import Scope, operation
from flexiq_redis.api.settings import change_document, settings_document, settings_from
from flexiq_redis.api.wire import Document
from flexiq_redis.client.queue import Queue
from flexiq_redis.model.limits import QueueSettings, TaskSettings
from flexiq_redis.model.options import Strategy
from flexiq_redis.store.plan import Plan

RateText = Annotated[str | None, "Such as 50/s or 100/m"]
Merge = Annotated[bool, "Keep the parts that are not given, rather than lifting them"]


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskOverride(OneTask):
    rate_limit: RateText = None
    burst: int | None = None
    max_concurrent: int | None = None
    max_per_key: int | None = None
    max_retries: int | None = None
    retry_strategy: Strategy | None = None
    retry_base: timedelta | None = None
    retry_max: timedelta | None = None
    timeout: timedelta | None = None
    priority: int | None = None
    merge: Merge = False


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueOverride(OneQueue):
    rate_limit: RateText = None
    burst: int | None = None
    max_concurrent: int | None = None
    max_per_key: int | None = None
    max_pending_per_key: int | None = None
    merge: Merge = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Listing:
    queue: str | None = None
    task: str | None = None

    def touches(self) -> Touches:
        places = [Place(queue=self.queue)] if self.queue is not None or self.task is None else []
        return Touches(places=tuple(places if self.task is None else [*places, Place(task=self.task)]))


@operation("overrides.list", "GET", "/v1/overrides", Scope.INSPECT)
def list_overrides(queue: Queue, params: Listing) -> Plan[Document]:
    """List every override, or those of the queue and the task that are named."""
    tasks, queues = yield from queue.overrides.plan_list()
    every = params.queue is None and params.task is None
    return {
        "tasks": [{"taskName": n} | settings_document(s) for n, s in tasks.items() if every or n == params.task],
        "queues": [{"queue": n} | settings_document(s) for n, s in queues.items() if every or n == params.queue],
    }


@operation("overrides.set_task", "PUT", "/v1/overrides/task", Scope.ADMIN, changes=True)
def set_task(queue: Queue, params: TaskOverride) -> Plan[Document]:
    """Replace a task's override."""
    retry = backoff(params.retry_strategy, params.retry_base, params.retry_max)
    override = settings_from(TaskSettings, params, retry=retry)
    change = yield from queue.overrides.plan_set_task(params.task, override, merge=params.merge)
    return change_document("override", change, task_name=params.task)


@operation("overrides.set_queue", "PUT", "/v1/overrides/queue", Scope.ADMIN, changes=True)
def set_queue(queue: Queue, params: QueueOverride) -> Plan[Document]:
    """Replace a queue's override."""
    override = settings_from(QueueSettings, params)
    change = yield from queue.overrides.plan_set_queue(params.queue, override, merge=params.merge)
    return change_document("override", change, queue=params.queue)


@operation("overrides.clear_task", "DELETE", "/v1/overrides/task", Scope.ADMIN, changes=True)
def clear_task(queue: Queue, params: OneTask) -> Plan[Document]:
    """Lift a task's override."""
    return change_document("override", (yield from queue.overrides.plan_clear_task(params.task)), task_name=params.task)


@operation("overrides.clear_queue", "DELETE", "/v1/overrides/queue", Scope.ADMIN, changes=True)
def clear_queue(queue: Queue, params: OneQueue) -> Plan[Document]:
    """Lift a queue's override."""
    return change_document("override", (yield from queue.overrides.plan_clear_queue(params.queue)), queue=params.queue)
