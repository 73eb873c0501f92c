"""Streams of transitions.

A document with a `notice` key is news of the stream itself: gap, not_found, following, lost or idle (a heartbeat).
"""

from dataclasses import dataclass
from typing import Annotated

from flexiq_redis.api.authorization import EVERYTHING, Place, Touches
from flexiq_redis.api.documents import status_name, waiting_name
from flexiq_redis.api.jobs import Ids
from flexiq_redis.api.registry import READERS, operation, relay
from flexiq_redis.api.wire import Document, document, int64
from flexiq_redis.client.events import QueueTail, follow_jobs
from flexiq_redis.client.queue import Queue
from flexiq_redis.model.job import Event, Notice
from flexiq_redis.store.plan import Plan


@dataclass(frozen=True, slots=True, kw_only=True)
class Tail:
    queue: Annotated[tuple[str, ...], "Every queue if none is named"] = ()
    type: Annotated[tuple[str, ...], "Such as completed or dead"] = ()
    after: Annotated[int | None, "Resume from the position of an earlier document"] = None

    def touches(self) -> Touches:
        return Touches(places=tuple(map(Place, self.queue))) if self.queue else EVERYTHING


def event_document(item: Event | Notice) -> Document:
    if isinstance(item, Notice):
        position = item.position if item.position or item.kind == "following" else None
        return document(notice=item.kind, message=item.message or None, job_id=item.job_id) | int64(position=position)
    return document(
        at=item.at,
        job_id=item.job_id,
        queue=item.queue,
        task_name=item.task,
        type=f"EVENT_TYPE_{item.type.name}",
        status=status_name(item.status),
        waiting=waiting_name(item.waiting),
        attempt=item.attempt,
        progress=item.progress,
    ) | int64(position=item.position or None)


@operation("events.tail", "GET", "/v1/events", *READERS, streams=True)
def tail(queue: Queue, params: Tail) -> Plan[None]:
    """Follow every transition in some queues, without end."""
    types = [name.lower().removeprefix("event_type_") for name in params.type]
    return relay(QueueTail(queue.core, params.queue, types, params.after, notices=True).follow(), event_document)


@operation("events.follow", "GET", "/v1/events:jobs", *READERS, streams=True)
def follow(queue: Queue, params: Ids) -> Plan[None]:
    """Follow up to 100 jobs: each one's present state, then its transitions, until all have ended."""
    return relay(follow_jobs(queue.core, params.ids, notices=True), event_document)
