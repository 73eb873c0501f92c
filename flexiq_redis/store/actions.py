"""An action's definition, which is part of its task's document."""

from datetime import timedelta

from flexiq_redis.model.action import Action
from flexiq_redis.store.plan import Fields, Plan, call


def read(name: str) -> Plan[Fields]:
    return (yield from call("read_task", name=name))[0]


def decode(name: str, document: Fields) -> Action | None:
    """None for a task that neither an operator nor any code has registered."""
    if not document.keys() & {"action", "defaults"}:
        return None
    stated = {**document.get("defaults", {}), **document.get("action", {}), **document.get("override", {})}
    return Action(
        name=name,
        queue=stated.get("queue", "default"),
        timeout=timedelta(milliseconds=stated["timeout"]) if "timeout" in stated else None,
        max_retries=stated.get("max_retries"),
        description=stated.get("description"),
        registered="action" in document,
    )
