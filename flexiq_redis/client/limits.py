"""`queue.tasks`, `.overrides`, `.quota`, `.batches` and `.retention`: settings that apply at once.

Each `set` replaces the whole setting unless it is told to merge, and returns what it was and what it is.
"""

from collections.abc import Mapping, Sequence

from flexiq_redis.client.core import Subject, sync_and_async
from flexiq_redis.model import names
from flexiq_redis.model.errors import InvalidRequest
from flexiq_redis.model.limits import (
    DEFAULT_RETENTION,
    BatchSettings,
    Change,
    QueueSettings,
    Quota,
    Retention,
    TaskInfo,
    TaskSettings,
)
from flexiq_redis.store import settings
from flexiq_redis.store.plan import Fields, Plan
from flexiq_redis.store.settings import S, Scope


def _set(scope: Scope, name: str, field: str, value: S, kind: str, merge: bool = False) -> Plan[Change[S]]:
    before, after = yield from settings.configure(scope, name, field, settings.pack(value), kind=kind, merge=merge)
    return Change(settings.unpack(type(value), before), settings.unpack(type(value), after))


class Tasks(Subject):
    def plan_list(self) -> Plan[Sequence[TaskInfo]]:
        """Every task that is registered, overridden or paused."""
        return [
            TaskInfo(
                name=name,
                queue=document.get("defaults", {}).get("queue"),
                defaults=settings.unpack(TaskSettings, document["defaults"]) if "defaults" in document else None,
                override=settings.unpack(TaskSettings, document["override"]) if "override" in document else None,
                paused="paused" in document,
            )
            for name, document in (yield from settings.read()).tasks.items()
        ]

    def plan_pause(self, task: str) -> Plan[None]:
        yield from settings.configure("task", names.task_name(task), "paused", True, kind="pause")

    def plan_resume(self, task: str) -> Plan[None]:
        yield from settings.configure("task", names.task_name(task), "paused", None, kind="resume")

    pause, apause = sync_and_async(plan_pause)
    resume, aresume = sync_and_async(plan_resume)
    list, alist = sync_and_async(plan_list)


class Overrides(Subject):
    def plan_set_task(self, task: str, override: TaskSettings, *, merge: bool = False) -> Plan[Change[TaskSettings]]:
        """Beats both the task's decorator and each job's own options, for waiting jobs too."""
        return _set("task", names.task_name(task), "override", override, "override", merge)

    def plan_set_queue(
        self, queue: str, override: QueueSettings, *, merge: bool = False
    ) -> Plan[Change[QueueSettings]]:
        return _set("queue", names.queue_name(queue), "override", override, "override", merge)

    def plan_clear_task(self, task: str) -> Plan[Change[TaskSettings]]:
        return self.plan_set_task(task, TaskSettings())

    def plan_clear_queue(self, queue: str) -> Plan[Change[QueueSettings]]:
        return self.plan_set_queue(queue, QueueSettings())

    def plan_list(self) -> Plan[tuple[Mapping[str, TaskSettings], Mapping[str, QueueSettings]]]:
        """The overrides of tasks, and those of queues, by name."""
        found = yield from settings.read()
        return (
            {name: settings.unpack(TaskSettings, d["override"]) for name, d in found.tasks.items() if "override" in d},
            {
                name: settings.unpack(QueueSettings, d["override"])
                for name, d in found.queues.items()
                if "override" in d
            },
        )

    set_task, aset_task = sync_and_async(plan_set_task)
    set_queue, aset_queue = sync_and_async(plan_set_queue)
    clear_task, aclear_task = sync_and_async(plan_clear_task)
    clear_queue, aclear_queue = sync_and_async(plan_clear_queue)
    list, alist = sync_and_async(plan_list)


class Quotas(Subject):
    def plan_get(self) -> Plan[Quota]:
        return settings.unpack(Quota, (yield from settings.read()).namespace.get("quota"))

    def plan_set(self, quota: Quota, *, merge: bool = False) -> Plan[Change[Quota]]:
        return _set("namespace", "", "quota", quota, "quota", merge)

    def plan_clear(self) -> Plan[Change[Quota]]:
        return self.plan_set(Quota())

    get, aget = sync_and_async(plan_get)
    clear, aclear = sync_and_async(plan_clear)
    set, aset = sync_and_async(plan_set)


class Batches(Subject):
    def plan_set(self, queue: str, thresholds: BatchSettings, *, key: str | None = None) -> Plan[Change[BatchSettings]]:
        """For one batch key, or with none for every key of the queue that has no override of its own."""
        field = "" if key is None else names.text_name(key, "batch key")
        return _set("batch", names.queue_name(queue), field, thresholds, "batches")

    def plan_remove(self, queue: str, *, key: str | None = None) -> Plan[Change[BatchSettings]]:
        return self.plan_set(queue, BatchSettings(), key=key)

    def plan_list(self) -> Plan[Mapping[tuple[str, str | None], BatchSettings]]:
        """By queue and key."""
        return settings.read_batches()

    remove, aremove = sync_and_async(plan_remove)
    set, aset = sync_and_async(plan_set)
    list, alist = sync_and_async(plan_list)


class Retentions(Subject):
    def plan_list(self) -> Plan[Mapping[str | None, Retention]]:
        """What is in force for the namespace (under None), and for each queue that has its own."""
        found = yield from settings.read()
        whole = settings.pack(DEFAULT_RETENTION) | found.namespace.get("retention", {})
        own: dict[str | None, Fields] = {None: {}}
        own |= {name: d["retention"] for name, d in found.queues.items() if "retention" in d}
        return {name: settings.unpack(Retention, whole | stored) for name, stored in own.items()}

    def plan_get(self, queue: str | None = None) -> Plan[Retention]:
        in_force = yield from self.plan_list()
        return in_force.get(queue and names.queue_name(queue), in_force[None])

    def plan_set(
        self, retention: Retention, *, queue: str | None = None, merge: bool = False
    ) -> Plan[Change[Retention]]:
        """Applies to the jobs already stored too."""
        if queue is None:
            return _set("namespace", "", "retention", retention, "retention", merge)
        if retention.budget is not None:
            raise InvalidRequest("the budget is the namespace's; set it without a queue")
        return _set("queue", names.queue_name(queue), "retention", retention, "retention", merge)

    get, aget = sync_and_async(plan_get)
    set, aset = sync_and_async(plan_set)
    list, alist = sync_and_async(plan_list)
