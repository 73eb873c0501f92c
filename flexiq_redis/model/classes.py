"""How the application's enums, dataclasses and pydantic models are taken apart and rebuilt."""

import dataclasses
import dis
import inspect
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import KEEP, Enum, Flag
from functools import cached_property, partial, reduce
from operator import or_
from types import CodeType, FunctionType
from typing import Any

from flexiq_redis.model.hints import is_model

ATTRIBUTES = ".attributes"
"""In a dataclass's state, lists the keys that are not fields. Any other key that the reader lacks is a field."""

_MODEL_KEYS = frozenset({"_unset", "_extra", "_private"})
_SETS_BY_NAME = frozenset({"setattr", "__setattr__", "__dict__", "vars"})


class Misfit(ValueError):
    """The stored state is of another version of the class."""


@dataclass(frozen=True, slots=True)
class Adapter:
    cls: type
    name: str
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]
    learned: bool = False
    decode_known: Callable[[Any], Any] | None = None
    """For a class with fields: like `decode`, but it passes over those that the class does not have."""
    retired: frozenset[str] = frozenset()
    named_bits: int | None = None
    """For a flag that also allows bits with no name, as an IntFlag does."""


def adapter_for(cls: type[Any], name: str) -> Adapter | None:
    learned = partial(Adapter, cls, name, learned=True)
    if issubclass(cls, Flag):
        keeps = getattr(cls, "_boundary_", None) is KEEP
        bits = reduce(or_, (member.value for member in cls.__members__.values()), 0) if keeps else None
        return learned(lambda member: member.value, partial(_rebuild_flag, cls), named_bits=bits)
    if issubclass(cls, Enum):
        return learned(lambda member: member.name, partial(_rebuild_member, cls))
    if is_model(cls):
        encode, decode = _model_state, partial(_rebuild_model, cls)
        return learned(encode, decode, decode_known=partial(decode, whole=False), retired=_retired(cls))
    # A dataclass built on a list, say, holds more than its attributes show.
    if dataclasses.is_dataclass(cls) and cls.__new__ is object.__new__:
        shape = _Dataclass(cls)
        return learned(
            shape.state, shape.rebuild, decode_known=partial(shape.rebuild, whole=False), retired=_retired(cls)
        )
    return None


def _retired(cls: type) -> frozenset[str]:
    """The names in `__retired_fields__`, of the class and its bases, that are not fields again."""
    names: set[str] = set()
    for base in cls.__mro__:
        listed = vars(base).get("__retired_fields__", ())
        names.update([listed] if isinstance(listed, str) else listed)
    fields = getattr(cls, "model_fields" if is_model(cls) else "__dataclass_fields__", ())
    return frozenset(names.difference(fields))


def _refuse_unknown(names: Iterable[str]) -> None:
    if (name := min(names, default=None)) is not None:
        raise Misfit(
            f"its field {name!r:.80} is unknown here; if that was removed on purpose, "
            "list it in the class's __retired_fields__"
        )


def _missing(name: str) -> Misfit:
    return Misfit(f"the field {name!r} is missing; give it a default")


def _rebuild_member(cls: type[Enum], name: str) -> Enum:
    try:
        return cls[name]
    except KeyError:
        raise Misfit(f"its member {name!r:.80} is unknown here") from None


def _rebuild_flag(cls: type[Flag], value: int) -> Flag:
    # Depending on its boundary, a flag raises for a bit that it lacks, drops the bit, or becomes an int.
    member = cls(value)
    if type(member) is not cls or member.value != value:
        raise Misfit(f"a bit of {value} is unknown here")
    return member


class _Dataclass:
    def __init__(self, cls: type[Any]) -> None:
        self._cls = cls
        self._fields = dataclasses.fields(cls)
        self._order = [field.name for field in self._fields]
        self._names = set(self._order)
        self._has_dict = bool(cls.__dictoffset__)
        descriptors = (hasattr(inspect.getattr_static(cls, name, None), "__set__") for name in self._names)
        self._in_dict = self._has_dict and not any(descriptors)
        """Whether an instance's `__dict__` holds the fields just as they are."""

    def state(self, value: Any) -> dict[str, Any]:
        """The fields, and whatever else `__post_init__` left, since it will not run again."""
        own: dict[str, Any] = vars(value) if self._has_dict else {}
        if self._in_dict and list(own) == self._order:
            return own
        state = {name: getattr(value, name) for name in self._order if hasattr(value, name)}
        others = {
            name: item
            for name, item in own.items()
            if name not in state
            and name not in ("__orig_class__", ATTRIBUTES)
            and not isinstance(getattr(self._cls, name, None), cached_property)
        }
        return state | others | {ATTRIBUTES: sorted(others)} if others else state

    def rebuild(self, state: dict[str, Any], whole: bool = True) -> Any:
        # The constructor is passed over: a __post_init__ that converts a field would convert it twice.
        value = object.__new__(self._cls)
        if self._in_dict and state.keys() == self._names:
            value.__dict__.update(state)
            return value
        for field in self._fields:
            if field.name in state:
                item = state.pop(field.name)
            elif field.default is not dataclasses.MISSING:
                item = field.default
            elif field.default_factory is not dataclasses.MISSING:
                item = field.default_factory()
            elif field.init:
                raise _missing(field.name)
            else:
                continue
            object.__setattr__(value, field.name, item)
        if state:
            self._restore_others(value, state, whole)
        return value

    def _restore_others(self, value: Any, state: dict[str, Any], whole: bool) -> None:
        attributes = state.pop(ATTRIBUTES, None)
        if not self._has_dict:
            return _refuse_unknown(state if whole else ())
        if whole:
            # Payloads from the first release do not list their attributes, so the class's code has to tell.
            _refuse_unknown(state.keys() - (self._assigned | vars(value).keys() if attributes is None else attributes))
        vars(value).update(state)

    @cached_property
    def _assigned(self) -> set[str]:
        members = (member for base in self._cls.__mro__ for member in vars(base).values())
        functions = (inspect.unwrap(member) for member in members if type(member) is FunctionType)
        return {name for one in functions if type(one) is FunctionType for name in _assigned_in(one.__code__)}


def _assigned_in(code: CodeType) -> Iterator[str]:
    yield from (one.argval for one in dis.get_instructions(code) if one.opname == "STORE_ATTR")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _assigned_in(constant)
        elif not _SETS_BY_NAME.isdisjoint(code.co_names):
            yield from (name for name in (constant if type(constant) is tuple else [constant]) if type(name) is str)


def _model_state(value: Any) -> dict[str, Any]:
    """The fields by name. What else pydantic keeps goes under keys that no field can have."""
    state = {name: vars(value)[name] for name in type(value).model_fields}
    bookkeeping = {
        "_unset": sorted(state.keys() - value.model_fields_set),
        "_extra": value.__pydantic_extra__,
        "_private": value.__pydantic_private__,
    }
    return state | {key: item for key, item in bookkeeping.items() if item}


def _model_json(value: Any) -> str:
    text: str = value.model_dump_json(by_alias=True, round_trip=True, warnings=False)
    return text


def validated_model_state(value: Any) -> dict[str, Any] | None:
    """A model as pydantic's own JSON, if that gives it back equal. This carries URLs, paths and the like."""
    try:
        state = {
            "_json": _model_json(value),
            "_unset": sorted(type(value).model_fields.keys() - value.model_fields_set),
        }
        copy = _rebuild_model(type(value), state)
        return state if copy == value and _same_types(copy, value) else None
    except (ValueError, TypeError):
        return None


def _same_types(a: Any, b: Any) -> bool:
    """Equality alone would let an IntEnum in an `Any` field arrive as an int."""
    if type(a) is not type(b):
        return False
    if is_model(type(a)):
        return _same_types(_model_state(a), _model_state(b))
    if dataclasses.is_dataclass(a):
        shape = _Dataclass(type(a))
        return _same_types(shape.state(a), shape.state(b))
    if isinstance(a, (dict, set, frozenset)):
        twins = {key: key for key in b}
        return all(key in twins and _same_types(key, twins[key]) for key in a) and (
            not isinstance(a, dict) or all(_same_types(item, b[key]) for key, item in a.items())
        )
    return not isinstance(a, (list, tuple)) or all(map(_same_types, a, b))


def _key_paths(tree: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if type(tree) is dict:
        for key, item in tree.items():
            yield (*path, key)
            yield from _key_paths(item, (*path, key))
    elif type(tree) is list:
        for item in tree:
            yield from _key_paths(item, path)


def _retired_within(value: Any) -> Iterator[str]:
    if is_model(type(value)) or dataclasses.is_dataclass(value):
        yield from _retired(type(value))
        value = getattr(value, "__dict__", {})
    if isinstance(value, (dict, list, tuple, set, frozenset)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _retired_within(item)


def _validate_model(cls: type[Any], text: str, whole: bool) -> Any:
    if retired := _retired(cls):  # a model that forbids extras would refuse them
        text = json.dumps({key: item for key, item in json.loads(text).items() if key not in retired})
    value = cls.model_validate_json(text)
    # Validation ignores unknown fields at any depth. They show as keys that the model does not write back.
    if whole and (echo := _model_json(value)) != text:
        retired = frozenset(_retired_within(value))
        lost = set(_key_paths(json.loads(text))).difference(_key_paths(json.loads(echo)))
        _refuse_unknown(".".join(path) for path in lost if retired.isdisjoint(path))
    return value


def _rebuild_model(cls: type[Any], state: dict[str, Any], whole: bool = True) -> Any:
    unset = set(state.get("_unset", ()))
    if "_json" in state:
        value = _validate_model(cls, state["_json"], whole)
        value.model_fields_set.difference_update(unset)
        return value
    if whole:
        _refuse_unknown(state.keys() - cls.model_fields.keys() - _MODEL_KEYS)
    fields: dict[str, Any] = {}
    extra = state.get("_extra", {})
    for name, field in cls.model_fields.items():
        if name in state:
            fields[name] = state[name]
        elif name in extra:  # it has become a field since
            fields[name] = extra.pop(name)
        elif field.is_required():
            raise _missing(name)
        else:
            fields[name] = field.get_default(call_default_factory=True, validated_data=fields)
            unset.add(name)
    # As with dataclasses, validators have run once already and must not change the values again.
    value = object.__new__(cls)
    value.__setstate__(
        {
            "__dict__": fields,
            "__pydantic_fields_set__": (fields.keys() - unset) | extra.keys(),
            "__pydantic_extra__": extra if extra or cls.model_config.get("extra") == "allow" else None,
            "__pydantic_private__": state.get("_private", {} if cls.__pydantic_post_init__ else None),
        }
    )
    return value
