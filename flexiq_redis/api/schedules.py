"""Schedules, which the command line calls `periodic`."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Any, Self

from flexiq_redis.api.actions import just_enqueued
from flexiq_redis.api.answers import (
    JobAnswer,
    readable_call,
)
from flexiq_redis.api.authorization import Access, Place, Screened, Touches
from flexiq_redis.api.enqueue import accept_encoded
from flexiq_redis.api.message import Int64, Message
from flexiq_redis.api.options import Call, TickParams
from flexiq_redis.api.registry import Params, Scope, operation
from flexiq_redis.features.schedules import plans as schedules
from flexiq_redis.features.schedules import values as model
from flexiq_redis.features.schedules.cron import Cron
from flexiq_redis.features.schedules.front import within_limit
from flexiq_redis.features.schedules.values import Overlap, TickOptions
from flexiq_redis.model.errors import InvalidRequest, NotFound
from flexiq_redis.model.tokens import ScopeDenied
from flexiq_redis.queue import Queue
from flexiq_redis.store.plan import Plan


class Named(Params):
    name: str

    def touches(self) -> Touches:
        return Touches()

    def authorize(self, queue: Queue, access: Access) -> Plan[None]:
        """A schedule is where its jobs go."""
        Schedule.of(queue, (yield from queue.schedules.plan_get(self.name))).screen(access)


class NewSchedule(TickParams, Call, Named):
    cron: Annotated[str, "Five fields, or six with seconds first"]
    timezone: str = "UTC"
    overlap: Annotated[Overlap, "With skip, a tick is skipped while the last job has not ended"] = "allow"
    catch_up: Annotated[bool, "Whether missed ticks give one run"] = True

    def touches(self) -> Touches:
        return Touches(new=(Place(self.queue, self.task_name),))

    def authorize(self, queue: Queue, access: Access) -> Plan[None]:
        """To replace a schedule, a token must reach the old one too."""
        try:
            old = yield from queue.schedules.plan_get(self.name)
        except NotFound:
            return
        if not access.reaches(Place(old.queue, old.task)):
            message = f"the name {self.name!r} is held by a schedule that this credential does not reach"
            raise ScopeDenied(message, access.grants[0].scope)


class ScheduleListing(Params):
    queue: str | None = None
    task: str | None = None

    def touches(self) -> Touches:
        return Touches(places=(Place(self.queue, self.task),))


class Schedule(Screened):
    name: str
    task_name: str
    queue: str
    cron: str
    timezone: str
    overlap: Overlap
    catch_up: bool
    paused: bool
    next_run: datetime | None
    fires: Annotated[str | None, "The expression, in words"]
    next_runs: Sequence[datetime] | None
    last_run: datetime | None
    last_job_id: str | None
    priority: int | None
    max_retries: int | None
    timeout: timedelta | None
    app: str | None
    edited: bool
    served: bool
    skip_reason: Annotated[str | None, "Why its latest tick was skipped"]
    problem: str | None
    payload: bytes | None
    fired: Int64
    skipped: Int64
    args: Sequence[Any] | None
    kwargs: Mapping[str, Any] | None

    @classmethod
    def of(cls, queue: Queue, schedule: model.Schedule, upcoming: int = 0) -> Self:
        call = readable_call(queue.codec, schedule.payload)
        fires, next_runs = (schedule.describe(), schedule.upcoming(upcoming)) if upcoming else (None, None)
        return cls.like(schedule, task_name=schedule.task, fires=fires, next_runs=next_runs, **call)

    def screen(self, access: Access) -> None:
        if not access.reaches(Place(self.queue, self.task_name)):
            raise NotFound(f"schedule not found: {self.name}")


class ScheduleAnswer(Message):
    periodic_task: Schedule


class ScheduleList(Message):
    periodic_tasks: Sequence[Schedule]


def _one(queue: Queue, schedule: model.Schedule) -> ScheduleAnswer:
    return ScheduleAnswer(periodic_task=Schedule.of(queue, schedule, upcoming=5))


@operation("periodic.put", "PUT", "/v1/periodic/{name}", Scope.ADMIN, changes=True)
def put(queue: Queue, params: NewSchedule) -> Plan[ScheduleAnswer]:
    """Create or replace a schedule. One that is paused stays paused."""
    if params.payload is None:
        payload = queue.codec.encode_call(params.args or (), params.kwargs)
    elif params.args is None and params.kwargs is None:
        payload = accept_encoded(queue.codec, params.payload, is_call=True)
    else:
        raise InvalidRequest("give either payload, or args and kwargs")
    options = params.options(TickOptions.__annotations__)
    cron = Cron(params.cron, params.timezone)
    definition = queue.schedules.define(params.name, params.task_name, cron, params.overlap, params.catch_up, options)
    return _one(queue, (yield from schedules.put(definition, within_limit(params.name, payload))))


@operation("periodic.list", "GET", "/v1/periodic", Scope.INSPECT)
def list_schedules(queue: Queue, params: ScheduleListing) -> Plan[ScheduleList]:
    """List schedules by name."""
    found = yield from queue.schedules.plan_list(queue=params.queue, task=params.task)
    return ScheduleList(periodic_tasks=[Schedule.of(queue, schedule) for schedule in found])


@operation("periodic.show", "GET", "/v1/periodic/{name}", Scope.INSPECT)
def show(queue: Queue, params: Named) -> Plan[ScheduleAnswer]:
    """Read a schedule, with its arguments and its next five runs."""
    return _one(queue, (yield from queue.schedules.plan_get(params.name)))


@operation("periodic.pause", "POST", "/v1/periodic/{name}/pause", Scope.ADMIN, changes=True)
def pause(queue: Queue, params: Named) -> Plan[ScheduleAnswer]:
    """Stop a schedule from firing."""
    return _one(queue, (yield from queue.schedules.plan_pause(params.name)))


@operation("periodic.resume", "POST", "/v1/periodic/{name}/resume", Scope.ADMIN, changes=True)
def resume(queue: Queue, params: Named) -> Plan[ScheduleAnswer]:
    """Let a schedule fire again, from its next tick."""
    return _one(queue, (yield from queue.schedules.plan_resume(params.name)))


@operation("periodic.trigger", "POST", "/v1/periodic/{name}/trigger", Scope.ADMIN, changes=True)
def trigger(queue: Queue, params: Named) -> Plan[JobAnswer]:
    """Enqueue one run now, without moving the schedule."""
    job = yield from queue.schedules.plan_trigger(params.name)
    return JobAnswer(job=(yield from just_enqueued(queue, job.id)))


@operation("periodic.delete", "DELETE", "/v1/periodic/{name}", Scope.ADMIN, changes=True)
def delete(queue: Queue, params: Named) -> Plan[ScheduleAnswer]:
    """Delete a schedule. The answer is what it was."""
    return ScheduleAnswer(periodic_task=Schedule.of(queue, (yield from queue.schedules.plan_delete(params.name))))
