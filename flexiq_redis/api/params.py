"""Reads an operation's parameters from JSON or a query string, and describes them as a schema.

Parameters are a dataclass. A field may be a str, int, bool, bytes, timedelta, datetime, Literal, Any,
list[Any], dict[str, Any], another such dataclass or a tuple of one of these, and may be `| None`.
`Annotated[..., "text"]` describes it. A null is a parameter that was not given.
"""

import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, dataclass, fields, is_dataclass
from datetime import datetime, timedelta
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from flexiq_redis.api.wire import Document, camel, spell
from flexiq_redis.model.errors import InvalidRequest
from flexiq_redis.model.units import parse_duration, parse_instant

P = TypeVar("P")
Reader = Callable[[Any], Any]

_WHOLE = re.compile(r"-?[0-9]{1,18}")
_MAX_WORD = 100


class Malformed(InvalidRequest):
    """A parameter that cannot be read. `path` names it, as in `jobs[2].delay`."""

    def __init__(self, problem: str, path: str = "") -> None:
        super().__init__(f"{path}: {problem}" if path else problem)
        self.problem, self.path = problem, path


def _within(step: str, error: InvalidRequest) -> Malformed:
    if not isinstance(error, Malformed):
        return Malformed(str(error), step)
    return Malformed(error.problem, step + ("." if error.path[:1] not in ("", "[") else "") + error.path)


def _expected(what: str, value: object) -> Malformed:
    shown = "an object" if isinstance(value, dict) else "an array" if isinstance(value, list) else f"{value!r:.80}"
    return Malformed(f"must be {what}, not {shown}")


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise _expected("text", value)
    try:
        value.encode()
    except UnicodeEncodeError:
        raise _expected("valid Unicode", value) from None
    return value


def _whole(value: object) -> int:
    if type(value) is int:
        return value
    if (type(value) is float and value.is_integer()) or (type(value) is str and _WHOLE.fullmatch(value)):
        return int(value)
    raise _expected("a whole number", value)


def _bytes(value: object) -> bytes:
    try:
        return b64decode(_text(value), altchars=b"-_", validate=True)
    except ValueError:
        raise Malformed("must be base64") from None


def _exactly(cls: type, what: str) -> Reader:
    def read(value: object) -> object:
        if type(value) is not cls:
            raise _expected(what, value)
        return value

    return read


def _written(parse: Reader, what: str) -> Reader:
    def read(value: object) -> object:
        if not isinstance(value, str) or len(value) > _MAX_WORD:
            raise _expected(what, value)
        return parse(value)

    return read


def _one_of(choices: tuple[str, ...]) -> Reader:
    def read(value: object) -> object:
        if value not in choices:
            raise _expected(f"one of {', '.join(choices)}", value)
        return value

    return read


def _each(read_item: Reader) -> Reader:
    def read(value: object) -> tuple[object, ...]:
        if not isinstance(value, list):
            raise _expected("an array", value)
        items: list[object] = []
        try:
            for item in value:
                items.append(read_item(item))
        except InvalidRequest as error:
            raise _within(f"[{len(items)}]", error) from None
        return tuple(items)

    return read


_SIMPLE: dict[object, tuple[Reader, Document]] = {
    str: (_text, {"type": "string"}),
    int: (_whole, {"type": "integer"}),
    bool: (_exactly(bool, "true or false"), {"type": "boolean"}),
    bytes: (_bytes, {"type": "string", "contentEncoding": "base64"}),
    timedelta: (_written(parse_duration, 'a duration such as "90s"'), {"type": "string", "examples": ["90s"]}),
    datetime: (_written(parse_instant, "an RFC 3339 time"), {"type": "string", "format": "date-time"}),
    list[Any]: (_exactly(list, "an array"), {"type": "array", "items": {}}),
    dict[str, Any]: (_exactly(dict, "an object"), {"type": "object"}),
    Any: (lambda value: value, {}),
}


def _compile(hint: Any) -> tuple[Reader, Document]:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        read, described = _compile(arguments[0])
        return read, described | {"description": arguments[1]}
    if origin in (Union, UnionType):
        (only,) = (argument for argument in arguments if argument is not NoneType)
        return _compile(only)
    if origin is Literal:
        return _one_of(arguments), {"type": "string", "enum": list(arguments)}
    if origin is tuple:
        read, described = _compile(arguments[0])
        return _each(read), {"type": "array", "items": described}
    if isinstance(hint, type) and is_dataclass(hint):
        return lambda value: parse(hint, value), schema(hint)
    return _SIMPLE[hint]


@dataclass(frozen=True, slots=True)
class _Shape:
    readers: dict[str, tuple[str, Reader]]
    """By key: the field's name, and what reads it."""
    properties: dict[str, Document]
    required: tuple[str, ...]


@cache
def _shape(cls: Any) -> _Shape:
    hints = get_type_hints(cls, include_extras=True)
    readers, properties, required = {}, {}, []
    for field in fields(cls):
        key = camel(field.name)
        read, properties[key] = _compile(hints[field.name])
        readers[key] = field.name, read
        if field.default is MISSING and field.default_factory is MISSING:
            required.append(key)
        elif field.default not in (MISSING, None, ()):
            properties[key] = properties[key] | {"default": spell(field.default)}
    return _Shape(readers, properties, tuple(required))


def parse(cls: type[P], given: object) -> P:
    """Raises InvalidRequest, naming the parameter."""
    shape = _shape(cls)  # type: ignore[arg-type]  # classes are hashable
    if not isinstance(given, Mapping):
        raise _expected("an object", given)
    values = {}
    for key, value in given.items():
        if (known := shape.readers.get(key)) is None:
            raise Malformed(f"unknown parameter {key!r:.80}; choose from {', '.join(shape.readers) or 'none'}")
        if value is not None:
            try:
                values[known[0]] = known[1](value)
            except InvalidRequest as error:
                raise _within(key, error) from None
    for key in shape.required:
        if given.get(key) is None:
            raise Malformed("is required", key)
    return cls(**values)


def from_query(cls: type, pairs: Iterable[tuple[str, str]]) -> Document:
    """A query string's pairs as the JSON that `parse` takes. An array repeats its key."""
    properties, given = _shape(cls).properties, Document()
    for key, text in pairs:
        kind = properties.get(key, {}).get("type")
        if kind == "array":
            given.setdefault(key, []).append(text)
        elif key in given:
            raise Malformed("is given twice", key[:80])
        else:
            given[key] = {"true": True, "false": False}.get(text, text) if kind == "boolean" else text
    return given


def to_query(given: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The reverse of `from_query`."""
    return [
        (key, str(item).lower() if isinstance(item, bool) else str(item))
        for key, value in given.items()
        for item in (value if isinstance(value, list) else [value])
    ]


def schema(cls: type) -> Document:
    """A JSON Schema, as OpenAPI 3.1 takes it."""
    shape = _shape(cls)
    required = {"required": list(shape.required)} if shape.required else {}
    return {"type": "object", "properties": shape.properties, "additionalProperties": False, **required}
