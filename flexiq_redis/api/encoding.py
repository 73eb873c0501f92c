"""Writes a message as JSON. A field that is None is left out; `NULL` is written as null."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from flexiq_redis.api.message import ByName, Choice, Kind, Message, Nested, Repeated, Scalar, fields_of
from flexiq_redis.api.wire import NULL, Document, spell

Writer = Callable[[Any], Any]

# Jobs that were enqueued together share their times.
_spell_time = lru_cache(256)(spell)
_SCALARS: dict[object, Writer] = {
    datetime: _spell_time,
    timedelta: _spell_time,
    bytes: spell,
    Any: lambda value: None if value is NULL else value,
}
_writers: dict[type[Message], dict[str, tuple[str, Writer | None]]] = {}


def _writer(kind: Kind) -> Writer | None:
    """None for a value that is JSON as it is."""
    match kind:
        case Scalar():
            return str if kind.wide else _SCALARS.get(kind.type)
        case Choice():
            return kind.words.__getitem__
        case Nested():
            return encode
    write = None if kind.item == Scalar(Any) else _writer(kind.item)
    match kind:
        case Repeated():
            return (lambda items: list(map(write, items))) if write else list
        case ByName():
            return (lambda items: {name: write(item) for name, item in items.items()}) if write else dict


def encode(message: Message) -> Document:
    if (writers := _writers.get(cls := type(message))) is None:
        writers = _writers[cls] = {one.name: (one.key, _writer(one.kind)) for one in fields_of(cls)}
    document = {}
    for name, value in message.__dict__.items():
        if value is not None:
            key, write = writers[name]
            document[key] = value if write is None else write(value)
    return document
