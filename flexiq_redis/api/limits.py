"""The namespace's quota, batch thresholds and retention."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Literal

from flexiq_redis.api.overrides import Merge, RateText
from flexiq_redis.api.queues import AnyQueue, OneQueue
from flexiq_redis.api.registry import NoParams, Scope, operation
from flexiq_redis.api.settings import change_document, settings_document, settings_from
from flexiq_redis.api.wire import Document, document
from flexiq_redis.client.queue import Queue
from flexiq_redis.model.limits import BatchSettings, Quota, Retention
from flexiq_redis.store.plan import Plan


@dataclass(frozen=True, slots=True, kw_only=True)
class NewQuota:
    max_pending: int | None = None
    enqueue_rate: RateText = None
    max_running: int | None = None
    max_archived_rows: int | None = None
    max_dead_rows: int | None = None
    on_excess: Literal["reject", "drop"] | None = None
    merge: Merge = False


@dataclass(frozen=True, slots=True, kw_only=True)
class OneBatch(OneQueue):
    key: Annotated[str | None, "A batch key. With none, every key that has no thresholds of its own"] = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Thresholds(OneBatch):
    max_size: int | None = None
    max_delay: Annotated[timedelta | None, "Since the first job"] = None
    grace: Annotated[timedelta | None, "Since the last job"] = None


@dataclass(frozen=True, slots=True, kw_only=True)
class NewRetention(AnyQueue):
    ttl: Annotated[timedelta | None, "For complete and cancelled jobs"] = None
    dead_ttl: timedelta | None = None
    budget: Annotated[int | None, "Bytes, for the namespace as a whole"] = None
    merge: Merge = False


@operation("quota.get", "GET", "/v1/quota", Scope.INSPECT)
def get_quota(queue: Queue, params: NoParams) -> Plan[Document]:
    """Read the namespace's quota."""
    return {"quota": settings_document((yield from queue.quota.plan_get()))}


@operation("quota.set", "PUT", "/v1/quota", Scope.ADMIN, changes=True)
def set_quota(queue: Queue, params: NewQuota) -> Plan[Document]:
    """Replace the namespace's quota."""
    return change_document("quota", (yield from queue.quota.plan_set(settings_from(Quota, params), merge=params.merge)))


@operation("quota.clear", "DELETE", "/v1/quota", Scope.ADMIN, changes=True)
def clear_quota(queue: Queue, params: NoParams) -> Plan[Document]:
    """Lift the namespace's quota."""
    return change_document("quota", (yield from queue.quota.plan_clear()))


@operation("batches.list", "GET", "/v1/batches", Scope.INSPECT)
def list_batches(queue: Queue, params: AnyQueue) -> Plan[Document]:
    """List the batch thresholds that operators have set."""
    return {
        "batches": [
            document(queue=name, key=key) | settings_document(thresholds)
            for (name, key), thresholds in (yield from queue.batches.plan_list()).items()
            if params.queue in (None, name)
        ]
    }


@operation("batches.set", "PUT", "/v1/batches", Scope.ADMIN, changes=True)
def set_batches(queue: Queue, params: Thresholds) -> Plan[Document]:
    """Replace the thresholds at which a queue's, or one key's, jobs are released as a batch."""
    change = yield from queue.batches.plan_set(params.queue, settings_from(BatchSettings, params), key=params.key)
    return change_document("batch", change, queue=params.queue, key=params.key)


@operation("batches.remove", "DELETE", "/v1/batches", Scope.ADMIN, changes=True)
def remove_batches(queue: Queue, params: OneBatch) -> Plan[Document]:
    """Lift a queue's, or one key's, batch thresholds."""
    change = yield from queue.batches.plan_remove(params.queue, key=params.key)
    return change_document("batch", change, queue=params.queue, key=params.key)


@operation("retention.get", "GET", "/v1/retention", Scope.INSPECT)
def get_retention(queue: Queue, params: AnyQueue) -> Plan[Document]:
    """Read the retention in force for one queue, or for the namespace and each queue that has its own."""
    if params.queue is None:
        found = yield from queue.retention.plan_list()
    else:
        found = {params.queue: (yield from queue.retention.plan_get(params.queue))}
    return {"retentions": [document(queue=name) | settings_document(kept) for name, kept in found.items()]}


@operation("retention.set", "PUT", "/v1/retention", Scope.ADMIN, changes=True)
def set_retention(queue: Queue, params: NewRetention) -> Plan[Document]:
    """Replace the namespace's retention, or a queue's. It applies to the jobs already stored too."""
    change = yield from queue.retention.plan_set(
        settings_from(Retention, params), queue=params.queue, merge=params.merge
    )
    return change_document("retention", change, queue=params.queue)
