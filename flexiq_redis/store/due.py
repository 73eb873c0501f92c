"""Finds the ticks and the workflow runs that have fallen due."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from flexiq_redis.model.codec import Codec
from flexiq_redis.store.plan import Fields, Plan, Pop, given, request


@dataclass(frozen=True, slots=True)
class Due:
    now: int
    ticks: list[tuple[Fields, bytes]]
    """Each schedule's document and payload."""
    runs: list[tuple[Fields, list[bytes]]]
    """Each run's document, and the bodies that it points into."""
    wait: float | None
    declare: bool


def sealers(codec: Codec) -> list[str]:
    """Whose runs this process can read."""
    return ["", *(codec.keyring.ids if codec.keyring else ())]


def take(apps: Sequence[str], keys: Sequence[str], wait: float = 0, **fields: Any) -> Plan[Due]:
    """Looks after `wait` seconds, or as soon as something changes."""
    call = request("take_due", given(apps=apps, sealers=keys, **fields))
    if wait:
        call.pop = Pop([*(f"ticks:wake:{app}" for app in apps), *(f"runs:wake:{key}" for key in keys)], wait)
    head, bodies = yield call
    reply = orjson.loads(head)
    return Due(
        reply["now"],
        [(view, bodies[view["payload"]]) for view in reply["schedules"]],
        [(view, bodies) for view in reply["runs"]],
        reply["wait"] / 1000 if "wait" in reply else None,
        reply.get("declare", False),
    )
