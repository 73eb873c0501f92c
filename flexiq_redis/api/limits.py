"""The namespace's quota, batch thresholds and retention."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Literal, Self

from flexiq_redis.api.message import Int64, Message
from flexiq_redis.api.queues import AnyQueue, OneQueue
from flexiq_redis.api.registry import NoParams, Params, Scope, operation
from flexiq_redis.api.settings import LIFTED, Merge, RateText, lifted, parts, settings_from
from flexiq_redis.model import limits
from flexiq_redis.model.limits import BatchSettings, Change
from flexiq_redis.queue import Queue
from flexiq_redis.store.plan import Plan


class Quota(Message):
    max_pending: Int64 | None = None
    enqueue_rate: RateText = None
    max_running: Int64 | None = None
    max_archived_rows: Int64 | None = None
    max_dead_rows: Int64 | None = None
    on_excess: Literal["reject", "drop"] | None = None


class NewQuota(Quota, Params):
    merge: Merge = False


class QuotaAnswer(Message):
    quota: Quota


class QuotaChange(QuotaAnswer):
    lifted: Annotated[Quota, LIFTED]

    @classmethod
    def of(cls, change: Change[limits.Quota]) -> Self:
        return cls(quota=Quota(**parts(change.after)), lifted=Quota(**lifted(change)))


class OneBatch(OneQueue):
    key: Annotated[str | None, "A batch key. With none, every key that has no thresholds of its own"] = None


class Thresholds(Message):
    max_size: int | None = None
    max_delay: Annotated[timedelta | None, "Since the first job"] = None
    grace: Annotated[timedelta | None, "Since the last job"] = None


class Batch(Thresholds, OneBatch):
    pass


class BatchList(Message):
    batches: Sequence[Batch]


class BatchChange(Message):
    batch: Batch
    lifted: Annotated[Thresholds, LIFTED]

    @classmethod
    def of(cls, which: OneBatch, change: Change[BatchSettings]) -> Self:
        batch = Batch(queue=which.queue, key=which.key, **parts(change.after))
        return cls(batch=batch, lifted=Thresholds(**lifted(change)))


class Keeping(Message):
    ttl: Annotated[timedelta | None, "For complete and cancelled jobs"] = None
    dead_ttl: timedelta | None = None
    budget: Annotated[Int64 | None, "Bytes, for the namespace as a whole"] = None


class Retention(Keeping, AnyQueue):
    pass


class NewRetention(Retention):
    merge: Merge = False


class RetentionList(Message):
    retentions: Sequence[Retention]


class RetentionChange(Message):
    retention: Retention
    lifted: Annotated[Keeping, LIFTED]


@operation("quota.get", "GET", "/v1/quota", Scope.INSPECT)
def get_quota(queue: Queue, params: NoParams) -> Plan[QuotaAnswer]:
    """Read the namespace's quota."""
    return QuotaAnswer(quota=Quota(**parts((yield from queue.quota.plan_get()))))


@operation("quota.set", "PUT", "/v1/quota", Scope.ADMIN, changes=True)
def set_quota(queue: Queue, params: NewQuota) -> Plan[QuotaChange]:
    """Replace the namespace's quota."""
    return QuotaChange.of((yield from queue.quota.plan_set(settings_from(limits.Quota, params), merge=params.merge)))


@operation("quota.clear", "DELETE", "/v1/quota", Scope.ADMIN, changes=True)
def clear_quota(queue: Queue, params: NoParams) -> Plan[QuotaChange]:
    """Lift the namespace's quota."""
    return QuotaChange.of((yield from queue.quota.plan_clear()))


@operation("batches.list", "GET", "/v1/batches", Scope.INSPECT)
def list_batches(queue: Queue, params: AnyQueue) -> Plan[BatchList]:
    """List the batch thresholds that operators have set."""
    return BatchList(
        batches=[
            Batch(queue=name, key=key, **parts(thresholds))
            for (name, key), thresholds in (yield from queue.batches.plan_list()).items()
            if params.queue in (None, name)
        ]
    )


@operation("batches.set", "PUT", "/v1/batches", Scope.ADMIN, changes=True)
def set_batches(queue: Queue, params: Batch) -> Plan[BatchChange]:
    """Replace the thresholds at which a queue's, or one key's, jobs are released as a batch."""
    change = yield from queue.batches.plan_set(params.queue, settings_from(BatchSettings, params), key=params.key)
    return BatchChange.of(params, change)


@operation("batches.remove", "DELETE", "/v1/batches", Scope.ADMIN, changes=True)
def remove_batches(queue: Queue, params: OneBatch) -> Plan[BatchChange]:
    """Lift a queue's, or one key's, batch thresholds."""
    change = yield from queue.batches.plan_remove(params.queue, key=params.key)
    return BatchChange.of(params, change)


@operation("retention.get", "GET", "/v1/retention", Scope.INSPECT)
def get_retention(queue: Queue, params: AnyQueue) -> Plan[RetentionList]:
    """Read the retention in force for one queue, or for the namespace and each queue that has its own."""
    if params.queue is None:
        found = yield from queue.retention.plan_list()
    else:
        found = {params.queue: (yield from queue.retention.plan_get(params.queue))}
    return RetentionList(retentions=[Retention(queue=name, **parts(kept)) for name, kept in found.items()])


@operation("retention.set", "PUT", "/v1/retention", Scope.ADMIN, changes=True)
def set_retention(queue: Queue, params: NewRetention) -> Plan[RetentionChange]:
    """Replace the namespace's retention, or a queue's. It applies to the jobs already stored too."""
    change = yield from queue.retention.plan_set(
        settings_from(limits.Retention, params), queue=params.queue, merge=params.merge
    )
    return RetentionChange(
        retention=Retention(queue=params.queue, **parts(change.after)), lifted=Keeping(**lifted(change))
    )
