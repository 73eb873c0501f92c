"""Tells a task that is declared again, by a reload or in a notebook, from a second function with the same name."""

import sys
import warnings
from collections.abc import Callable
from enum import Enum
from functools import partial
from types import CellType, FrameType, FunctionType, MethodType
from typing import Any

from flexiq_redis.client.callables import written
from flexiq_redis.model.codec import module_name
from flexiq_redis.model.errors import InvalidRequest

_VALUES = (str, bytes, int, float, Enum)
_MAX_DEPTH = 20


class Origin:
    """A function, and the run of a module or cell that is declaring it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        core = written(function)
        self._code = getattr(core, "__code__", None)
        self._name = module_name(getattr(core, "__module__", None) or ""), getattr(core, "__qualname__", "")
        self._load = getattr(core, "__globals__", {}).get("__spec__")  # each reload makes a new one
        frame = _top_level(sys._getframe())
        self._run = frame.f_code
        self._module = module_name(frame.f_globals.get("__name__", ""))

    def __str__(self) -> str:
        place = f" ({self._code.co_filename}, line {self._code.co_firstlineno})" if self._code else ""
        return (self._name[1] or repr(self._function)) + place

    def take_over(self, name: str, earlier: "Origin") -> None:
        """Raises unless this function may have the name that the earlier one holds."""
        if _same(self._function, earlier._function, _MAX_DEPTH):
            return
        run_again = self._module == earlier._module and self._run is not earlier._run
        if self._name != earlier._name or not (run_again or self._load is not earlier._load):
            which = f"two made from {self}" if self._code is earlier._code else f"{earlier} and {self}"
            raise InvalidRequest(
                f"two tasks are named {name!r}: {which}; give each its own with name=, "
                "and use functools.wraps in any decorator beneath @queue.task"
            )
        file = self._run.co_filename
        reloaded = file == earlier._run.co_filename and not file.startswith("<")
        rewritten = self._code is not earlier._code and not self._name[1].endswith("<lambda>")
        if not (reloaded or rewritten):
            # An edited cell and a second cell that calls the same factory look alike.
            message = f"task {name!r} now runs another {self}; if both are meant to stay, give each its own name="
            warnings.warn(message, RuntimeWarning, stacklevel=4)


def _top_level(frame: FrameType) -> FrameType:
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame


def _same(new: Any, old: Any, depth: int) -> bool:
    """Whether both are the same code over the same objects, so that it cannot matter which of them runs."""
    if new is old:
        return True
    if type(new) is not type(old) or not depth:
        return False
    if isinstance(new, _VALUES):
        return bool(new == old)
    if type(new) is tuple:
        return len(new) == len(old) and all(_same(a, b, depth - 1) for a, b in zip(new, old, strict=True))
    try:
        parts = _parts(new), _parts(old)
    except ValueError:  # an empty cell, as when a nested task names itself
        return True
    return parts[0] is not None and _same(*parts, depth)


def _parts(value: Any) -> tuple[Any, ...] | None:
    if type(value) is FunctionType:
        return value.__code__, value.__closure__, value.__defaults__, *(value.__kwdefaults__ or {}).items()
    if type(value) is MethodType:
        return value.__func__, value.__self__
    if type(value) is partial:
        return value.func, value.args, *value.keywords.items()
    return (value.cell_contents,) if type(value) is CellType else None
