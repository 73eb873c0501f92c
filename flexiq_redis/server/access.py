"""Holds a request to what its token grants."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from flexiq_redis.api.reach import Place, beyond_reach
from flexiq_redis.api.registry import Operation
from flexiq_redis.client.queue import Queue
from flexiq_redis.model.tokens import Grant, ScopeDenied, Token
from flexiq_redis.store.plan import Plan


@dataclass(frozen=True, slots=True)
class Access:
    """Those of a token's grants that count for one operation."""

    grants: Sequence[Grant]

    @classmethod
    def of(cls, token: Token, scopes: Sequence[str]) -> Self:
        if grants := [grant for grant in token.grants if grant.scope in scopes]:
            return cls(grants)
        raise ScopeDenied(f"this credential does not carry the `{scopes[0]}` scope", scopes[0])

    @property
    def narrowed(self) -> bool:
        return all(grant.queue or grant.task for grant in self.grants)

    def reaches(self, place: Place) -> bool:
        return any(grant.reaches(place.queue, place.task) for grant in self.grants)

    def denial(self, place: Place) -> ScopeDenied:
        named = [f"{what} {name!r:.200}" for what, name in (("queue", place.queue), ("task", place.task)) if name]
        held = ", ".join(f"`{grant}`" for grant in self.grants)
        return ScopeDenied(
            f"this credential does not reach {' with '.join(named) or 'all that this request touches'}: "
            f"it is narrowed to {held}. Name a queue and task that it reaches.",
            self.grants[0].scope,
        )

    def confine(self, queue: Queue, operation: Operation, params: Any) -> Plan[Any]:
        """The operation's plan, for a narrowed token."""
        if place := (yield from beyond_reach(queue, operation.touches(params), self.reaches)):
            raise self.denial(place)
        return (yield from operation.handler(queue, params))
