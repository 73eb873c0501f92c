"""An action as it was when it was read."""

from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True, slots=True, kw_only=True)
class Action:
    """A task that can be invoked. None stands for an option that is left to the default."""

    name: str
    queue: str
    timeout: timedelta | None
    max_retries: int | None
    description: str | None
    registered: bool
    """Whether `actions.register` defined it, and not only a worker's code."""
    workers: tuple[str, ...] = ()
    """The running workers that would take it."""
