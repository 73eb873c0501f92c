"""`queue.queues`: what each queue holds and does."""

from collections.abc import Sequence
from datetime import timedelta

from flexiq_redis.client.core import Subject, sync_and_async
from flexiq_redis.client.jobs import Jobs
from flexiq_redis.model import names
from flexiq_redis.model.errors import InvalidRequest
from flexiq_redis.model.reports import Activity, Counts, KeyCounts
from flexiq_redis.model.units import Duration, to_ms
from flexiq_redis.store import reports, settings
from flexiq_redis.store.plan import Plan

_DAY_MS = 86_400_000


def _checked(queue: str | None) -> str | None:
    return None if queue is None else names.queue_name(queue)


class Queues(Subject):
    def plan_by_task(self, queue: str | None = None) -> Plan[Sequence[Counts]]:
        """A row for each task of each queue. `paused` is the task's."""
        return (yield from reports.counts(_checked(queue)))[0]

    def plan_list(self) -> Plan[Sequence[Counts]]:
        """A row for each queue."""
        rows, paused = yield from reports.counts()
        by_queue: dict[str | None, list[Counts]] = {}
        for row in rows:
            by_queue.setdefault(row.queue, []).append(row)
        return [Counts.sum(by_queue.get(name, ()), queue=name, paused=stopped) for name, stopped in paused.items()]

    def plan_stats(self, queue: str | None = None) -> Plan[Counts]:
        """One queue, or the whole namespace."""
        rows, paused = yield from reports.counts(queue := _checked(queue))
        return Counts.sum(rows, queue=queue, paused=paused.get(queue or "", False))

    def plan_by_key(self, queue: str | None = None, *, limit: int = 100) -> Plan[Sequence[KeyCounts]]:
        """The concurrency keys with the most pending jobs."""
        return reports.keys(_checked(queue), names.whole(limit, "limit", 1, 1000))

    def plan_pause(self, queue: str) -> Plan[None]:
        """No more of its jobs start, in any worker. Those running finish."""
        yield from settings.configure("queue", names.queue_name(queue), "paused", True, kind="pause")

    def plan_resume(self, queue: str) -> Plan[None]:
        yield from settings.configure("queue", names.queue_name(queue), "paused", None, kind="resume")

    def plan_delete(self, queue: str, *, with_jobs: bool = False) -> Plan[None]:
        """Removes a queue that no worker serves, with its settings and totals. It must be empty, unless `with_jobs`."""
        queue = names.queue_name(queue)
        yield from settings.delete_queue(queue, check=with_jobs)
        if with_jobs:
            yield from Jobs(self.core).plan_change("delete", queue=queue)
            yield from settings.delete_queue(queue, emptied=True)

    def plan_throughput(
        self, window: Duration = timedelta(minutes=5), *, queue: str | None = None, by_minute: bool = False
    ) -> Plan[Sequence[Activity]]:
        """What each queue did lately. `since` is rounded down to the start of a period.

        A period is a minute for the last hour, 5 minutes up to 6 hours back, and 20 minutes beyond.
        """
        queue, window_ms = _checked(queue), to_ms(window, "window", minimum=1)
        if window_ms > _DAY_MS:
            raise InvalidRequest("the window may be at most 24h")
        return (yield from reports.activity(window_ms, queue, by_minute=by_minute))

    def plan_totals(self) -> Plan[Sequence[Activity]]:
        """What each queue has ever done, with histograms. These only rise."""
        return reports.totals()

    by_task, aby_task = sync_and_async(plan_by_task)
    by_key, aby_key = sync_and_async(plan_by_key)
    stats, astats = sync_and_async(plan_stats)
    pause, apause = sync_and_async(plan_pause)
    resume, aresume = sync_and_async(plan_resume)
    delete, adelete = sync_and_async(plan_delete)
    throughput, athroughput = sync_and_async(plan_throughput)
    totals, atotals = sync_and_async(plan_totals)
    list, alist = sync_and_async(plan_list)
