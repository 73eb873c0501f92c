"""Streams of transitions."""

from datetime import datetime
from typing import Annotated, Self

from flexiq_redis.api.answers import (
    JobStatus,
    Waiting,
)
from flexiq_redis.api.authorization import EVERYTHING, Access, Place, Screened, Touches
from flexiq_redis.api.jobs import Ids
from flexiq_redis.api.message import Int64, Prefixed
from flexiq_redis.api.registry import READERS, Params, converting, operation
from flexiq_redis.client.events import QueueTail, follow_jobs
from flexiq_redis.model import job as model
from flexiq_redis.model.errors import JobNotFound
from flexiq_redis.queue import Queue
from flexiq_redis.store.plan import Plan


class Tail(Params):
    queue: Annotated[tuple[str, ...], "Every queue if none is named"] = ()
    type: Annotated[tuple[str, ...], "Such as completed or dead"] = ()
    after: Annotated[int | None, "Resume from the position of an earlier event"] = None

    def touches(self) -> Touches:
        return Touches(places=tuple(map(Place, self.queue))) if self.queue else EVERYTHING

    def tail(self) -> QueueTail:
        types = [name.lower().removeprefix("event_type_") for name in self.type]
        return QueueTail(self.queue, types, self.after, notices=True)


class Event(Screened):
    notice: Annotated[str | None, "News of the stream itself: gap, not_found, following, lost or idle"] = None
    message: str | None = None
    at: datetime | None = None
    job_id: str | None = None
    queue: str | None = None
    task_name: str | None = None
    type: Annotated[model.EventType, Prefixed("EVENT_TYPE")] | None = None
    status: JobStatus | None = None
    waiting: Waiting | None = None
    attempt: int | None = None
    progress: float | None = None
    position: Int64 | None = None

    @classmethod
    def of(cls, item: model.Event | model.Notice) -> Self:
        if isinstance(item, model.Notice):
            position = item.position if item.position or item.kind == "following" else None
            return cls(notice=item.kind, message=item.message or None, job_id=item.job_id, position=position)
        return cls.like(item, notice=None, message=None, task_name=item.task, position=item.position or None)

    def screen(self, access: Access) -> None:
        if self.queue is not None and not access.reaches(Place(self.queue, self.task_name)):
            raise JobNotFound(f"job not found: {self.job_id}")


@operation("events.tail", "GET", "/v1/events", *READERS, streams=Event)
def tail(queue: Queue, params: Tail) -> Plan[None]:
    """Follow every transition in some queues, without end."""
    return converting(params.tail().follow(queue.core.inbox), Event.of)


@operation("events.follow", "GET", "/v1/events:jobs", *READERS, streams=Event)
def follow(queue: Queue, params: Ids) -> Plan[None]:
    """Follow up to 100 jobs: each one's present state, then its transitions, until all have ended."""
    return converting(follow_jobs(queue.core, params.ids, notices=True), Event.of)
