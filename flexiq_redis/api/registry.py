"""The table of operations.

An operation's name is `area.verb`. Its handler is a plan over a Queue and its parameters, which either returns
one document or, if the operation streams, emits them. Run it with the Queue's transport, blocking or not.
"""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from importlib import import_module
from inspect import getdoc
from typing import Any, Literal, TypeVar, get_type_hints

from flexiq_redis.api.authorization import EVERYTHING, Touches
from flexiq_redis.api.params import parse
from flexiq_redis.api.wire import Document
from flexiq_redis.client.queue import Queue
from flexiq_redis.model.errors import NotFound
from flexiq_redis.model.tokens import Scope as Scope
from flexiq_redis.store.plan import Emit, Plan

T = TypeVar("T")
H = TypeVar("H", bound=Callable[[Queue, Any], Plan[Any]])
Method = Literal["GET", "POST", "PUT", "DELETE"]

AREAS = {
    "enqueue": "flexiq_redis.api.enqueue",
    "jobs": "flexiq_redis.api.jobs",
    "dlq": "flexiq_redis.api.dlq",
    "queues": "flexiq_redis.api.queues",
    "tasks": "flexiq_redis.api.queues",
    "workers": "flexiq_redis.api.workers",
    "consumer": "flexiq_redis.api.consumer",
    "events": "flexiq_redis.api.events",
    "overrides": "flexiq_redis.api.overrides",
    "quota": "flexiq_redis.api.limits",
    "batches": "flexiq_redis.api.limits",
    "retention": "flexiq_redis.api.limits",
    "tokens": "flexiq_redis.api.tokens",
    "audit": "flexiq_redis.api.audit",
    "periodic": "flexiq_redis.api.schedules",
    "actions": "flexiq_redis.api.actions",
    "workflows": "flexiq_redis.api.workflows",
    "webhooks": "flexiq_redis.api.webhooks",
    "health": "flexiq_redis.api.health",
}
"""The module of each area. It is imported when one of its operations is first wanted."""

READERS = (Scope.READ, Scope.PRODUCE, Scope.INSPECT)
"""Those who may read jobs, their counts and their events."""


@dataclass(frozen=True, slots=True, kw_only=True)
class NoParams:
    pass


@dataclass(frozen=True, slots=True, kw_only=True)
class Operation:
    name: str
    method: Method
    path: str
    """`{key}` in it is a parameter. The rest are in the query for GET and DELETE, else in the body."""
    scopes: tuple[Scope, ...]
    """A token needs any one of them."""
    changes: bool
    """Whether it is an operator's change, which a read-only server refuses."""
    streams: bool
    params: type
    handler: Callable[[Queue, Any], Plan[Any]]

    @property
    def description(self) -> str:
        return getdoc(self.handler) or ""

    def parse(self, given: object) -> Any:
        return parse(self.params, given)

    def touches(self, params: Any) -> Touches:
        """Parameters with no `touches` method concern the whole namespace."""
        found: Touches = params.touches() if hasattr(params, "touches") else EVERYTHING
        return found


_operations: dict[str, Operation] = {}


def operation(
    name: str, method: Method, path: str, *scopes: Scope, changes: bool = False, streams: bool = False
) -> Callable[[H], H]:
    """Registers a handler. The annotation of its `params` argument says what it takes."""

    def register(handler: H) -> H:
        _operations[name] = Operation(
            name=name,
            method=method,
            path=path,
            scopes=scopes,
            changes=changes,
            streams=streams,
            params=get_type_hints(handler)["params"],
            handler=handler,
        )
        return handler

    return register


def find(name: str) -> Operation:
    if name not in _operations and (module := AREAS.get(name.partition(".")[0])):
        import_module(module)
    if name not in _operations:
        raise NotFound(f"there is no operation named {name!r:.80}")
    return _operations[name]


def operations() -> list[Operation]:
    for module in AREAS.values():
        import_module(module)
    return sorted(_operations.values(), key=lambda found: found.name)


def relay(plan: Plan[T], convert: Callable[[Any], Document]) -> Plan[T]:
    """The same plan, emitting a document for each of its items."""
    resume, value = plan.send, None
    with closing(plan):
        while True:
            try:
                step = resume(value)
            except StopIteration as stop:
                result: T = stop.value
                return result
            try:
                resume, value = plan.send, (yield emit(map(convert, step.items)) if isinstance(step, Emit) else step)
            except Exception as error:
                resume, value = plan.throw, error


def emit(documents: Iterable[Document]) -> Emit:
    return Emit(list(documents))
