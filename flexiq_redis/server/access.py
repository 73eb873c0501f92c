"""Holds a request to what its token grants."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from flexiq_redis.api.authorization import Place, Touches, beyond_reach
from flexiq_redis.api.enqueue import NewJob, NewJobs
from flexiq_redis.api.registry import relay
from flexiq_redis.api.schedules import Named, NewSchedule
from flexiq_redis.api.wire import Document
from flexiq_redis.client.queue import Queue
from flexiq_redis.model.errors import DuplicateJob, JobNotFound, NotFound
from flexiq_redis.model.tokens import Grant, ScopeDenied, Token
from flexiq_redis.store import holders
from flexiq_redis.store.plan import Plan

_HOLDER = re.compile(r"(?<=key is held by )job .*")


@dataclass(frozen=True, slots=True)
class Access:
    """Those of a token's grants that count for one operation."""

    grants: Sequence[Grant]

    @classmethod
    def of(cls, token: Token, scopes: Sequence[str]) -> Self:
        if grants := [grant for grant in token.grants if grant.scope in scopes]:
            return cls(grants)
        raise ScopeDenied(f"this credential does not carry the `{scopes[0]}` scope", scopes[0])

    @property
    def narrowed(self) -> bool:
        return all(grant.queue or grant.task for grant in self.grants)

    def reaches(self, place: Place) -> bool:
        return any(grant.reaches(place.queue, place.task) for grant in self.grants)

    def denial(self, place: Place) -> ScopeDenied:
        named = [f"{what} {name!r:.200}" for what, name in (("queue", place.queue), ("task", place.task)) if name]
        held = ", ".join(f"`{grant}`" for grant in self.grants)
        return ScopeDenied(
            f"this credential does not reach {' with '.join(named) or 'all that this request touches'}: "
            f"it is narrowed to {held}. Name a queue and task that it reaches.",
            self.grants[0].scope,
        )

    def confine(self, queue: Queue, params: Any, touches: Touches, handler: Callable[..., Plan[Any]]) -> Plan[Any]:
        """The operation's plan, for a narrowed token."""
        if isinstance(params, Named):
            touches = yield from self._of_schedule(queue, params)
        if place := (yield from beyond_reach(queue, touches, self.reaches)):
            raise self.denial(place)
        # A unique key is its queue's, so another task's job may hold it.
        keys = [(job.queue, job.task_name, job.unique_key) for job in new_jobs(params) if job.unique_key]
        if any(grant.task for grant in self.grants):
            for name, task, key in (yield from holders.read(keys)):
                if not self.reaches(Place(name, task)):
                    raise DuplicateJob(f"unique key {key!r} is held by a job that this credential does not reach")
        answer = yield from relay(handler(queue, params), self._screen)
        return answer and self._screen(answer)

    def _of_schedule(self, queue: Queue, params: Named) -> Plan[Touches]:
        """A schedule is where its jobs go. To replace one, a token must reach both the old and the new."""
        try:
            stored = yield from queue.schedules.plan_get(params.name)
            foreign = not self.reaches(Place(stored.queue, stored.task))
        except NotFound:
            if not isinstance(params, NewSchedule):
                raise
            foreign = False
        if not isinstance(params, NewSchedule):
            if foreign:
                raise NotFound(f"schedule not found: {params.name}")
            return Touches()
        if foreign:
            message = f"the name {params.name!r} is held by a schedule that this credential does not reach"
            raise ScopeDenied(message, self.grants[0].scope)
        return Touches(new=(Place(params.queue, params.task_name),))

    def _screen(self, answer: Document) -> Document:
        """A job or a schedule may have been moved since it was checked, and a refusal may name another job."""
        outcomes = answer.get("outcomes", ())
        jobs = [answer.get("job"), *answer.get("jobs", ()), *(outcome.get("job") for outcome in outcomes)]
        for job in filter(None, [answer if "jobId" in answer else None, *jobs]):
            if "queue" in job and not self.reaches(Place(job["queue"], job["taskName"])):
                raise JobNotFound(f"job not found: {job['jobId']}" if "jobId" in job else "job not found")
        if (one := answer.get("periodicTask")) and not self.reaches(Place(one["queue"], one["taskName"])):
            raise NotFound(f"schedule not found: {one['name']}")
        for error in (outcome["error"] for outcome in outcomes if "error" in outcome):
            error["message"] = _HOLDER.sub("another job", error["message"])
        if "firstRefusal" in answer:
            answer["firstRefusal"] = _HOLDER.sub("another job", answer["firstRefusal"])
        return answer


def new_jobs(params: object) -> Sequence[NewJob]:
    return params.jobs if isinstance(params, NewJobs) else [params] if isinstance(params, NewJob) else []
