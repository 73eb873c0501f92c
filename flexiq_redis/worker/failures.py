"""An exception as text. Its class may be anything, so nothing that it does is allowed to raise."""

import builtins
import textwrap
import traceback
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Any

_MAX_CHAINED = 20
_MAX_TEXT = 100_000
_MAX_STACKS = 1000
_CAUSE = "\nThe above exception was the direct cause of the following exception:\n\n"
_CONTEXT = "\nDuring handling of the above exception, another exception occurred:\n\n"

# Formatting a stack reads and parses its source, and a failing task tends to fail in the same place.
_stacks: dict[tuple[object, ...], str] = {}


def _own(error: BaseException, name: str) -> Any:
    """What the interpreter keeps under this name, whatever the class has put in the way."""
    return vars(BaseException)[name].__get__(error)


def frames_of(error: BaseException) -> TracebackType | None:
    frames: TracebackType | None = _own(error, "__traceback__")
    return frames


def _attempt(read: Callable[[], str], otherwise: str) -> str:
    try:
        return str.__str__(read())[:_MAX_TEXT]
    except BaseException:
        return otherwise


def _name(error: BaseException, attribute: str = "__name__") -> str:
    return _attempt(lambda: vars(type)[attribute].__get__(type(error)), "")


def summary(error: BaseException) -> str:
    return f"{_name(error)}: {_attempt(lambda: str(error), '<exception str() failed>')}".removesuffix(": ")


def _stack(frames: TracebackType) -> str:
    places: list[object] = []
    frame: TracebackType | None = frames
    while frame:
        code = frame.tb_frame.f_code
        places += (code.co_filename, code.co_qualname, frame.tb_lineno, frame.tb_lasti)
        frame = frame.tb_next
    if (text := _stacks.get(key := tuple(places))) is None:
        if len(_stacks) >= _MAX_STACKS:
            _stacks.clear()
        text = _stacks[key] = "Traceback (most recent call last):\n" + "".join(traceback.format_tb(frames))
    return text


def _last_lines(error: BaseException) -> str:
    if issubclass(type(error), SyntaxError) and (
        text := _attempt(lambda: "".join(traceback.format_exception_only(error)), "")
    ):
        return text
    module = _name(error, "__module__")
    prefix = "" if module in (builtins.__name__, "__main__", "") else f"{module}."
    name = prefix + _name(error, "__qualname__").removesuffix(_name(error))
    notes = _attempt(lambda: "".join(f"{note}\n" for note in vars(error).get("__notes__", ())), "")
    return f"{name}{summary(error)}\n{notes}"


def _parts(error: BaseException, frames: TracebackType | None, seen: set[int]) -> Iterator[str]:
    seen.add(id(error))
    cause = _own(error, "__cause__")
    earlier = cause if cause is not None or _own(error, "__suppress_context__") else _own(error, "__context__")
    if earlier is not None and id(earlier) not in seen and len(seen) < _MAX_CHAINED:
        yield from _parts(earlier, frames_of(earlier), seen)
        yield _CONTEXT if cause is None else _CAUSE
    if frames:
        yield _attempt(lambda: _stack(frames), "")
    yield _last_lines(error)
    if issubclass(type(error), BaseExceptionGroup):
        members = vars(BaseExceptionGroup)["exceptions"].__get__(error)
        for number, member in enumerate(members, 1):
            if len(seen) < _MAX_CHAINED and id(member) not in seen:
                yield f"+-- {number} of {len(members)} --\n"
                yield textwrap.indent("".join(_parts(member, frames_of(member), seen)), "| ", lambda _: True)


def describe(error: BaseException, frames: TracebackType | None) -> str:
    """As Python would print it, with `frames` for its own traceback."""
    return "".join(_parts(error, frames, set()))
