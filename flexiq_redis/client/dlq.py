"""`queue.dlq`: the dead letters."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Unpack

from flexiq_redis.client.core import Subject, sync_and_async
from flexiq_redis.client.jobs import Filter, JobFilter, JobRef, Jobs, selection
from flexiq_redis.model.errors import InvalidRequest, JobNotFound
from flexiq_redis.model.job import JobInfo, JobStatus, Outcome, Page
from flexiq_redis.model.reports import DeadGroup, Progress
from flexiq_redis.model.units import Duration
from flexiq_redis.store import jobs
from flexiq_redis.store.plan import Plan

# Words with a digit or an @ in them: ids, counts, addresses and times.
_VARYING = re.compile(r"[\w.@-]*[\d@][\w.@-]*")
_MAX_GROUPS = 200


def _dead(where: Filter) -> JobFilter:
    return {**where, "status": JobStatus.DEAD}


def _need_filter(what: str, where: Filter, everything: bool) -> None:
    if not everything and all(value is None for value in where.values()):
        raise InvalidRequest(f"{what} with no filter would reach every dead letter; give a filter, or say all")


class Tally:
    """Groups dead letters, which it is given the most recently dead first."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str, str], DeadGroup] = {}

    def add(self, job_id: str, queue: str, task: str, error: str, at: datetime) -> None:
        groups, error = self._groups, error.partition("\n")[0]
        key = (queue, task, _VARYING.sub("#", error))
        if key not in groups and len(groups) >= _MAX_GROUPS:
            key = (queue, task, f"{key[2].partition(':')[0]}: …")
        group = groups.get(key) or DeadGroup(queue, task, error, 0, at, at, job_id)
        groups[key] = replace(
            group, count=group.count + 1, first_at=at, error=error if error == group.error else key[2]
        )

    def groups(self) -> Sequence[DeadGroup]:
        return sorted(self._groups.values(), key=lambda group: -group.count)


class DeadLetters(Subject):
    def plan_summary(self, **where: Unpack[Filter]) -> Plan[Sequence[DeadGroup]]:
        """By queue, task and error, the largest first. Where errors differ only in numbers, `#` stands for those."""
        tally, chosen, cursor = Tally(), selection(_dead(where)), None
        while True:
            found, cursor = yield from jobs.window(chosen, cursor, jobs.STEP, self.core.codec)
            for job in found:
                tally.add(job.id, job.queue, job.task, job.error or "", job.finished_at or job.created_at)
            if cursor is None:
                return tally.groups()

    def plan_list(
        self, *, limit: int = 50, page_token: str | None = None, **where: Unpack[Filter]
    ) -> Plan[Page[JobInfo]]:
        """The most recently dead first."""
        return Jobs(self.core).plan_list(limit=limit, page_token=page_token, **_dead(where))

    def plan_show(self, job: JobRef, *, payload: bool = False) -> Plan[JobInfo]:
        found = yield from Jobs(self.core).plan_get(job, payload=payload, history=True)
        if found.status is not JobStatus.DEAD:
            raise JobNotFound(f"dead letter not found: {found.id} is {found.status}")
        return found

    def plan_replay(self, *refs: JobRef) -> Plan[Sequence[Outcome]]:
        """Each keeps its id and history, and has its retries afresh."""
        return Jobs(self.core).plan_operate("replay", refs)

    def plan_delete(self, *refs: JobRef) -> Plan[Sequence[Outcome]]:
        return Jobs(self.core).plan_operate("delete", refs, states={"dead": True})

    def plan_replay_all(
        self,
        *,
        all: bool = False,
        limit: int | None = None,
        dry_run: bool = False,
        spread: Duration | None = None,
        **where: Unpack[Filter],
    ) -> Plan[Progress]:
        """Replays those that match. With `spread` they fall due evenly over that time."""
        _need_filter("replay", where, all)
        return Jobs(self.core).plan_change("replay", limit=limit, dry_run=dry_run, spread=spread, **_dead(where))

    def plan_purge(
        self, *, all: bool = False, limit: int | None = None, dry_run: bool = False, **where: Unpack[Filter]
    ) -> Plan[Progress]:
        _need_filter("purge", where, all)
        return Jobs(self.core).plan_change("delete", limit=limit, dry_run=dry_run, **_dead(where))

    summary, asummary = sync_and_async(plan_summary)
    show, ashow = sync_and_async(plan_show)
    replay, areplay = sync_and_async(plan_replay)
    delete, adelete = sync_and_async(plan_delete)
    replay_all, areplay_all = sync_and_async(plan_replay_all)
    purge, apurge = sync_and_async(plan_purge)
    list, alist = sync_and_async(plan_list)
