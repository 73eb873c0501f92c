"""What overrides, quotas, batch thresholds and retention share: being read from parameters, and being shown."""

from dataclasses import fields
from typing import Annotated, Any, TypeVar

from flexiq_redis.api.message import Message
from flexiq_redis.model.limits import Change
from flexiq_redis.model.options import Backoff
from flexiq_redis.model.units import Rate
from flexiq_redis.store.plan import given

S = TypeVar("S")

RateText = Annotated[str | None, "Such as 50/s or 100/m"]
Merge = Annotated[bool, "Keep the parts that are not given, rather than lifting them"]
LIFTED = "The parts that the setting has lost, as they were"


def settings_from(cls: Any, params: Message) -> Any:
    """The settings whose fields have the names of these parameters."""
    return cls(**{field.name: getattr(params, field.name) for field in fields(cls)})


def parts(settings: Any) -> dict[str, Any]:
    """The reverse: what is set, as a message's fields."""
    found: dict[str, Any] = {}
    for field in fields(settings):
        value = getattr(settings, field.name)
        if isinstance(value, Backoff):
            found |= {"retry_strategy": value.strategy, "retry_base": value.base, "retry_max": value.cap}
        else:
            found[field.name] = str(value) if isinstance(value, Rate) else value
    return given(**found)


def lifted(change: Change[S]) -> dict[str, Any]:
    kept = parts(change.after)
    return {name: was for name, was in parts(change.before).items() if name not in kept}
