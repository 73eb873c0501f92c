"""Schedules, which the command line calls `periodic`."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any

from flexiq_redis.api.actions import just_enqueued
from flexiq_redis.api.authorization import Place, Touches
from flexiq_redis.api.documents import readable
from flexiq_redis.api.enqueue import accept_encoded, backoff
from flexiq_redis.api.registry import Scope, operation
from flexiq_redis.api.wire import Document, document, int64
from flexiq_redis.client.queue import Queue
from flexiq_redis.client.schedules import within_limit
from flexiq_redis.model.cron import Cron
from flexiq_redis.model.errors import InvalidRequest
from flexiq_redis.model.options import Strategy
from flexiq_redis.model.schedule import Overlap, Schedule
from flexiq_redis.model.units import format_instant
from flexiq_redis.store import schedules
from flexiq_redis.store.plan import Plan, given


@dataclass(frozen=True, slots=True, kw_only=True)
class Named:
    name: str


@dataclass(frozen=True, slots=True, kw_only=True)
class NewSchedule(Named):
    task_name: str
    cron: Annotated[str, "Five fields, or six with seconds first"]
    timezone: str = "UTC"
    args: list[Any] | None = None
    kwargs: dict[str, Any] | None = None
    payload: Annotated[bytes | None, "The call, already encoded and perhaps sealed, in place of args and kwargs"] = None
    overlap: Annotated[Overlap, "With skip, a tick is skipped while the last job has not ended"] = "allow"
    catch_up: Annotated[bool, "Whether missed ticks give one run"] = True
    queue: str | None = None
    priority: int | None = None
    max_retries: int | None = None
    retry_strategy: Strategy | None = None
    retry_base: timedelta | None = None
    retry_max: timedelta | None = None
    timeout: timedelta | None = None
    expires_in: timedelta | None = None
    result_ttl: timedelta | None = None
    concurrency_key: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ScheduleListing:
    queue: str | None = None
    task: str | None = None

    def touches(self) -> Touches:
        return Touches(places=(Place(self.queue, self.task),))


def schedule_document(queue: Queue, schedule: Schedule, upcoming: int = 0) -> Document:
    return (
        document(
            name=schedule.name,
            task_name=schedule.task,
            queue=schedule.queue,
            cron=schedule.cron,
            timezone=schedule.timezone,
            overlap=schedule.overlap,
            catch_up=schedule.catch_up,
            paused=schedule.paused,
            next_run=schedule.next_run,
            fires=schedule.describe() if upcoming else None,
            next_runs=list(map(format_instant, schedule.upcoming(upcoming))) if upcoming else None,
            last_run=schedule.last_run,
            last_job_id=schedule.last_job_id,
            priority=schedule.priority,
            max_retries=schedule.max_retries,
            timeout=schedule.timeout,
            app=schedule.app,
            edited=schedule.edited,
            served=schedule.served,
            problem=schedule.problem,
            payload=schedule.payload,
        )
        | int64(fired=schedule.fired, skipped=schedule.skipped)
        | readable(queue.codec, schedule.payload, None)
    )


def _one(queue: Queue, schedule: Schedule) -> Document:
    return {"periodicTask": schedule_document(queue, schedule, upcoming=5)}


@operation("periodic.put", "PUT", "/v1/periodic/{name}", Scope.ADMIN, changes=True)
def put(queue: Queue, params: NewSchedule) -> Plan[Document]:
    """Create or replace a schedule. One that is paused stays paused."""
    if params.payload is None:
        payload = queue.codec.encode_call(params.args or (), params.kwargs)
    elif params.args is None and params.kwargs is None:
        payload = accept_encoded(queue.codec, params.payload, is_call=True)
    else:
        raise InvalidRequest("give either payload, or args and kwargs")
    same = ("queue", "priority", "max_retries", "timeout", "result_ttl", "concurrency_key")
    options = given(
        **{name: getattr(params, name) for name in same},
        retry=backoff(params.retry_strategy, params.retry_base, params.retry_max),
        expires=params.expires_in,
    )
    cron = Cron(params.cron, params.timezone)
    definition = queue.schedules.define(params.name, params.task_name, cron, params.overlap, params.catch_up, options)
    return _one(queue, (yield from schedules.put(definition, within_limit(params.name, payload))))


@operation("periodic.list", "GET", "/v1/periodic", Scope.INSPECT)
def list_schedules(queue: Queue, params: ScheduleListing) -> Plan[Document]:
    """List schedules by name."""
    found = yield from queue.schedules.plan_list(queue=params.queue, task=params.task)
    return {"periodicTasks": [schedule_document(queue, schedule) for schedule in found]}


@operation("periodic.show", "GET", "/v1/periodic/{name}", Scope.INSPECT)
def show(queue: Queue, params: Named) -> Plan[Document]:
    """Read a schedule, with its arguments and its next five runs."""
    return _one(queue, (yield from queue.schedules.plan_get(params.name)))


@operation("periodic.pause", "POST", "/v1/periodic/{name}/pause", Scope.ADMIN, changes=True)
def pause(queue: Queue, params: Named) -> Plan[Document]:
    """Stop a schedule from firing."""
    return _one(queue, (yield from queue.schedules.plan_pause(params.name)))


@operation("periodic.resume", "POST", "/v1/periodic/{name}/resume", Scope.ADMIN, changes=True)
def resume(queue: Queue, params: Named) -> Plan[Document]:
    """Let a schedule fire again, from its next tick."""
    return _one(queue, (yield from queue.schedules.plan_resume(params.name)))


@operation("periodic.trigger", "POST", "/v1/periodic/{name}/trigger", Scope.ADMIN, changes=True)
def trigger(queue: Queue, params: Named) -> Plan[Document]:
    """Enqueue one run now, without moving the schedule."""
    job = yield from queue.schedules.plan_trigger(params.name)
    return {"job": (yield from just_enqueued(queue, job.id))}


@operation("periodic.delete", "DELETE", "/v1/periodic/{name}", Scope.ADMIN, changes=True)
def delete(queue: Queue, params: Named) -> Plan[Document]:
    """Delete a schedule. The answer is what it was."""
    return {"periodicTask": schedule_document(queue, (yield from queue.schedules.plan_delete(params.name)))}
