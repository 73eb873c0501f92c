"""Finds the classes that annotations name, without evaluating or importing anything."""

import ast
import builtins
import dataclasses
import functools
import inspect
import sys
import typing
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

Scope = Mapping[str, Any]
Hint = tuple[Any, Scope]

_MISSING = object()


def is_model(cls: type) -> bool:
    """Whether this is a pydantic model. If pydantic is not loaded, nothing is."""
    base = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
    return base is not None and issubclass(cls, base)


class Finder:
    """Collects functions cheaply, and follows their annotations when asked."""

    def __init__(self) -> None:
        self._functions: list[Callable[..., Any]] = []
        self._undefined: list[Hint] = []
        self._seen: dict[tuple[int, int], Hint] = {}  # holds each object, so that its id stays its own

    def add(self, function: Callable[..., Any]) -> None:
        self._functions.append(function)

    def new_classes(self) -> Iterator[type]:
        """The classes not given before. Names that were undefined last time are tried again."""
        hints, self._undefined = self._undefined, []
        functions, self._functions = self._functions, []
        for function in functions:
            hints.extend(_function_hints(function))
        for hint, scope in hints:
            yield from self._follow(hint, scope)

    def _follow(self, hint: Any, scope: Scope) -> Iterator[type]:
        if isinstance(hint, (ast.Name, ast.Attribute)):
            found = _look_up(hint, scope)
            if found is _MISSING:
                self._undefined.append((hint, scope))
                return
            hint = found
        # Equal text, even inside one shared list["Item"], means different classes in different modules.
        key = (id(hint), 0 if isinstance(hint, type) else id(scope))
        if key in self._seen:
            return
        self._seen[key] = (hint, scope)
        if isinstance(hint, type):
            yield hint
            inner = list(_class_hints(hint))
        else:
            inner = [(part, scope) for part in _parts(hint, scope)]
        for part, part_scope in inner:
            yield from self._follow(part, part_scope)


def _look_up(node: ast.expr, scope: Scope) -> Any:
    if isinstance(node, ast.Name):
        return scope.get(node.id, getattr(builtins, node.id, _MISSING))
    if isinstance(node, ast.Attribute) and (owner := _look_up(node.value, scope)) is not _MISSING:
        return getattr(owner, node.attr, _MISSING)
    return _MISSING


def _parts(hint: Any, scope: Scope) -> list[Any]:
    """What a union, generic, alias or quoted annotation is made of."""
    if isinstance(hint, str):
        try:
            return [ast.parse(hint.strip(), mode="eval").body]
        except (SyntaxError, ValueError):
            return []
    if isinstance(hint, ast.Constant):
        return [hint.value]
    if isinstance(hint, ast.Subscript):
        arguments = hint.slice.elts if isinstance(hint.slice, ast.Tuple) else [hint.slice]
        return _generic_parts(_look_up(hint.value, scope), [hint.value], arguments)
    if isinstance(hint, ast.AST):
        return list(ast.iter_child_nodes(hint))
    if (origin := typing.get_origin(hint)) is not None:
        return _generic_parts(origin, [origin], list(typing.get_args(hint)))
    if isinstance(hint, typing.ForwardRef):
        return [hint.__forward_arg__]
    if isinstance(hint, Enum):
        return [type(hint)]
    if isinstance(hint, typing.NewType):
        return [hint.__supertype__]
    with suppress(NameError):  # from Python 3.12 these are evaluated on first use
        if isinstance(hint, typing.TypeVar):
            return [hint.__bound__, *hint.__constraints__]
        if type(hint).__name__ == "TypeAliasType":
            return [hint.__value__]
    return []


def _generic_parts(origin: Any, head: list[Any], arguments: list[Any]) -> list[Any]:
    if origin is typing.Annotated:
        return arguments[:1]
    if origin is typing.Literal:  # its strings are values, not names
        return [argument for argument in arguments if not isinstance(argument, (str, ast.Constant))]
    return head + arguments


def _annotations(owner: Any) -> list[Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        return list(annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF).values())
    else:
        return list(inspect.get_annotations(owner).values())


def _function_hints(function: Any) -> list[Hint]:
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _function_hints(function.func)
    if not inspect.isroutine(function):
        function = getattr(function, "__init__" if isinstance(function, type) else "__call__", None)
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function):
        return []
    enclosed = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            enclosed[name] = cell.cell_contents
    scope = ChainMap(enclosed, function.__globals__)
    return [(hint, scope) for hint in _annotations(function)]


def _class_hints(cls: type[Any]) -> Iterator[Hint]:
    model = is_model(cls)
    if not (model or dataclasses.is_dataclass(cls) or hasattr(cls, "__required_keys__")):
        return
    for base in cls.__mro__:
        if base.__module__.startswith("pydantic."):
            continue
        module = getattr(sys.modules.get(base.__module__), "__dict__", {})
        nested = {name: value for name, value in vars(base).items() if isinstance(value, type)}
        scope = ChainMap({base.__name__: base, **nested}, module)
        hints = [*_annotations(base), *vars(base).get("__orig_bases__", ())]
        if model and base is cls:  # these have a generic model's parameters filled in
            hints.extend(field.annotation for field in cls.model_fields.values())
        for hint in hints:
            yield hint, scope
