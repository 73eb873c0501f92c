"""How values are spelled in JSON: the proto3 mapping."""

from base64 import b64encode
from collections.abc import Mapping
from datetime import datetime, timedelta
from enum import Enum
from functools import cache
from typing import Any

from flexiq_redis.model.errors import FlexiqError, error_for
from flexiq_redis.model.units import Rate, format_instant

Document = dict[str, Any]


class _Null(Enum):
    NULL = None


NULL = _Null.NULL
"""A value that is there and is null, where None would mean that there is no value."""


@cache
def camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))


def spell(value: object) -> object:
    if isinstance(value, timedelta):
        seconds, ms = divmod(-(-value // timedelta(milliseconds=1)), 1000)
        return f"{seconds}.{ms:03}s" if ms else f"{seconds}s"
    if isinstance(value, datetime):
        return format_instant(value)
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, tuple):
        return list(value)
    return None if value is NULL else str(value) if isinstance(value, Rate) else value


def document(**fields: object) -> Document:
    """lowerCamelCase keys, and nothing for what is None. Nested documents are the caller's to make."""
    return {camel(name): spell(value) for name, value in fields.items() if value is not None}


def int64(**counts: int | None) -> Document:
    """Counts that have no small bound are strings."""
    return {camel(name): str(count) for name, count in counts.items() if count is not None}


def error_from(said: Mapping[str, Any]) -> FlexiqError:
    return error_for(said["reason"], said["message"])
