"""`queue.workers`: the workers that are running."""

from collections.abc import Sequence
from dataclasses import replace

from flexiq_redis.client.core import Subject, sync_and_async
from flexiq_redis.model import names
from flexiq_redis.model.errors import NotFound
from flexiq_redis.model.reports import WorkerInfo
from flexiq_redis.store import reports
from flexiq_redis.store.plan import Plan


class Workers(Subject):
    def plan_list(self) -> Plan[Sequence[WorkerInfo]]:
        return reports.workers()

    def plan_drain(self, worker: str) -> Plan[WorkerInfo]:
        """Has a worker stop claiming, finish what it holds however long that takes, and exit."""
        worker = names.text_name(worker, "worker id")
        found = next((info for info in (yield from reports.workers()) if info.id == worker), None)
        if found is None:
            raise NotFound(f"worker not found: {worker}")
        yield from reports.drain(worker)
        return replace(found, draining=True)

    drain, adrain = sync_and_async(plan_drain)
    list, alist = sync_and_async(plan_list)
