"""Decodes messages of events, and reads the stream that keeps them."""

from collections.abc import Container

from flexiq_redis.model.job import Event, EventType
from flexiq_redis.model.units import from_ms
from flexiq_redis.store.plan import Plan, call
from flexiq_redis.store.views import STATES

Message = tuple[int, bytes]
"""The position of its end, and its text. It starts `len(text)` earlier."""

_TYPES = {kind.value: kind for kind in EventType}


def split(published: bytes) -> Message:
    position, _, text = published.partition(b"\n")
    return int(position), text


def decode(
    message: Message, queues: Container[str] | None = None, types: Container[EventType] | None = None
) -> list[Event]:
    end, text = message
    first, *lines = text.decode().split("\n")
    queue, _, now = first.partition("\t")
    if queues is not None and queue not in queues:
        return []
    at, start = from_ms(int(now)), max(0, end - len(text))
    events, kind = [], None
    for number, line in enumerate(lines, 1):
        if line.startswith("\t"):
            _, task, name, state, attempt, detail = line.split("\t")
            kind = _TYPES.get(name)  # a later release may know more
            (status, waiting), progress = STATES[state], float(detail) if detail else None
        elif kind and (types is None or kind in types):
            position = end if number == len(lines) else start
            events.append(Event(at, line, queue, task, kind, status, waiting, int(attempt), progress, position))
    return events


def read(after: int | None) -> Plan[tuple[int, list[Message]]]:
    """The stream's latest position, and the next few messages after `after`."""
    reply, flat = yield from call("read_events", after=None if after is None else str(after))
    return int(reply["position"]), [(int(flat[i]), flat[i + 1]) for i in range(0, len(flat), 2)]
