"""The application's classes that a payload may hold, and how each is taken apart and rebuilt."""

import dataclasses
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, Flag
from functools import cached_property, partial
from typing import Any

from flexiq_redis.model.errors import InvalidRequest
from flexiq_redis.model.hints import Finder, is_model


def module_name(module: str) -> str:
    """The name under which another process imports `module`, which differs only for the running script."""
    if module not in ("__main__", "__mp_main__"):
        return module
    main = sys.modules.get(module)
    name: str = getattr(getattr(main, "__spec__", None), "name", module)
    if name != module:
        return name
    path: str = getattr(main, "__file__", None) or "<stdin>"
    return "__main__" if path.startswith("<") else os.path.splitext(os.path.basename(path))[0]


def type_name(cls: type) -> str:
    return f"{module_name(cls.__module__)}.{cls.__qualname__}"


@dataclass(frozen=True, slots=True)
class Adapter:
    cls: type
    name: str
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]
    learned: bool = False


class Registry:
    """Classes by name. A name that is not here is an error, never an import."""

    def __init__(self) -> None:
        self._by_class: dict[type, Adapter] = {}
        self._by_name: dict[str, Adapter] = {}
        self._finder = Finder()
        self._lock = threading.RLock()

    def register(self, adapter: Adapter) -> None:
        with self._lock:
            holder = self._by_name.get(adapter.name)
            if holder and holder.cls is not adapter.cls:
                if type_name(holder.cls) != type_name(adapter.cls):
                    raise InvalidRequest(f"the type name {adapter.name!r} is taken by {type_name(holder.cls)}")
                # A class was defined again. The old one would arrive as the new, so it is now refused.
                self._by_class.pop(holder.cls, None)
            self._by_class[adapter.cls] = self._by_name[adapter.name] = adapter

    def learn(self, function: Callable[..., Any]) -> None:
        with self._lock:
            self._finder.add(function)

    def for_class(self, cls: type) -> Adapter | None:
        if cls not in self._by_class:
            self._read_annotations()
        return self._by_class.get(cls)

    def for_name(self, name: str) -> Adapter | None:
        if name not in self._by_name:
            self._read_annotations()
        return self._by_name.get(name)

    def for_base_of(self, cls: type) -> Adapter | None:
        """What was registered for a base class, as `Path` is for `PosixPath`."""
        adapters = (self._by_class.get(base) for base in cls.__mro__[1:])
        return next((adapter for adapter in adapters if adapter and not adapter.learned), None)

    def _read_annotations(self) -> None:
        with self._lock:
            for cls in self._finder.new_classes():
                adapter = _adapter_for(cls)
                if adapter and cls not in self._by_class:
                    holder = self._by_name.get(adapter.name)
                    if holder is None or holder.learned:
                        self.register(adapter)


def _adapter_for(cls: type[Any]) -> Adapter | None:
    learned = partial(Adapter, cls, type_name(cls), learned=True)
    if issubclass(cls, Flag):
        return learned(lambda member: member.value, cls)
    if issubclass(cls, Enum):
        return learned(lambda member: member.name, lambda name: cls[name])
    if is_model(cls):
        return learned(_model_state, partial(_rebuild_model, cls))
    # A dataclass built on a list, say, holds more than its attributes show.
    if dataclasses.is_dataclass(cls) and cls.__new__ is object.__new__:
        return learned(_dataclass_state, partial(_rebuild_dataclass, cls))
    return None


def _dataclass_state(value: Any) -> dict[str, Any]:
    """The fields, and whatever else `__post_init__` left, since it will not run again."""
    fields = dataclasses.fields(value)
    state = {field.name: getattr(value, field.name) for field in fields if hasattr(value, field.name)}
    for name, item in getattr(value, "__dict__", {}).items():
        if name != "__orig_class__" and not isinstance(getattr(type(value), name, None), cached_property):
            state.setdefault(name, item)
    return state


def _rebuild_dataclass(cls: type[Any], state: dict[str, Any]) -> Any:
    # The constructor is passed over: a __post_init__ that converts a field would convert it twice.
    value = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name in state:
            item = state.pop(field.name)
        elif field.default is not dataclasses.MISSING:
            item = field.default
        elif field.default_factory is not dataclasses.MISSING:
            item = field.default_factory()
        elif field.init:
            raise ValueError(f"the field {field.name!r} is missing")
        else:
            continue
        object.__setattr__(value, field.name, item)
    if hasattr(value, "__dict__"):
        vars(value).update(state)
    return value


def _model_state(value: Any) -> dict[str, Any]:
    """The fields by name. What else pydantic keeps goes under keys that no field can have."""
    state = {name: vars(value)[name] for name in type(value).model_fields}
    bookkeeping = {
        "_unset": sorted(state.keys() - value.model_fields_set),
        "_extra": value.__pydantic_extra__,
        "_private": value.__pydantic_private__,
    }
    return state | {key: item for key, item in bookkeeping.items() if item}


def validated_model_state(value: Any) -> dict[str, Any] | None:
    """A model as pydantic's own JSON, if that gives it back equal. This carries URLs, paths and the like."""
    try:
        state = {
            "_json": value.model_dump_json(by_alias=True, round_trip=True, warnings=False),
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
        return _same_types(_dataclass_state(a), _dataclass_state(b))
    if isinstance(a, (dict, set, frozenset)):
        twins = {key: key for key in b}
        return all(key in twins and _same_types(key, twins[key]) for key in a) and (
            not isinstance(a, dict) or all(_same_types(item, b[key]) for key, item in a.items())
        )
    return not isinstance(a, (list, tuple)) or all(map(_same_types, a, b))


def _rebuild_model(cls: type[Any], state: dict[str, Any]) -> Any:
    unset = set(state.get("_unset", ()))
    if "_json" in state:
        value = cls.model_validate_json(state["_json"])
        value.model_fields_set.difference_update(unset)
        return value
    fields: dict[str, Any] = {}
    for name, field in cls.model_fields.items():
        if name in state:
            fields[name] = state[name]
        elif field.is_required():
            raise ValueError(f"the field {name!r} is missing")
        else:
            fields[name] = field.get_default(call_default_factory=True, validated_data=fields)
            unset.add(name)
    extra = state.get("_extra", {})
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
