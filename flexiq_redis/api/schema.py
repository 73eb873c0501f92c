"""Describes messages in JSON Schema, as OpenAPI 3.1 takes it."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from flexiq_redis.api.message import ByName, Choice, Field, Kind, Message, Nested, Repeated, Scalar, fields_of
from flexiq_redis.api.wire import Document, spell

_SCALARS: dict[object, Document] = {
    str: {"type": "string"},
    int: {"type": "integer"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
    bytes: {"type": "string", "contentEncoding": "base64"},
    timedelta: {"type": "string", "examples": ["90s"]},
    datetime: {"type": "string", "format": "date-time"},
    Any: {},
}
_INT64 = {"type": "string", "format": "int64"}


def _schema(kind: Kind, nested: Callable[[type[Message]], Document], wide: Document) -> Document:
    match kind:
        case Scalar():
            return wide if kind.wide else _SCALARS[kind.type]
        case Choice():
            return {"type": "string", "enum": list(kind.words.values())}
        case Nested():
            return nested(kind.message)
        case Repeated():
            return {"type": "array", "items": _schema(kind.item, nested, wide)}
        case ByName():
            values = _schema(kind.item, nested, wide)
            return {"type": "object"} | ({"additionalProperties": values} if values else {})


def _description(field: Field) -> Document:
    return {"description": field.description} if field.description else {}


def of_params(cls: type[Message]) -> Document:
    properties = {}
    for one in fields_of(cls):
        default = {} if one.required or one.default in (None, ()) else {"default": spell(one.default)}
        properties[one.key] = _schema(one.kind, of_params, _SCALARS[int]) | _description(one) | default
    required = [one.key for one in fields_of(cls) if one.required]
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | ({"required": required} if required else {})


class Components:
    """Gathers the schemas of answers, each under its class's name."""

    def __init__(self) -> None:
        self.schemas: dict[str, Document] = {}
        self._classes: dict[str, type[Message]] = {}

    def ref(self, cls: type[Message]) -> Document:
        if (name := cls.__name__) not in self._classes:
            self._classes[name] = cls
            self.schemas[name] = {
                "type": "object",
                "properties": {f.key: _schema(f.kind, self.ref, _INT64) | _description(f) for f in fields_of(cls)},
                "required": [f.key for f in fields_of(cls) if not f.optional],
            }
        if self._classes[name] is not cls:
            raise TypeError(f"two answers are named {name}")
        return {"$ref": f"#/components/schemas/{name}"}
