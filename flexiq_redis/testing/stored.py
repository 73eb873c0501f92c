"""A job in memory."""

import time
from dataclasses import dataclass, field

from flexiq_redis.client.current import RunningJob
from flexiq_redis.client.task import AnyTask
from flexiq_redis.store.plan import Fields
from flexiq_redis.store.templates import Template


def now() -> int:
    return time.time_ns() // 1_000_000


@dataclass(slots=True, eq=False)
class Record:
    id: str
    seq: int
    template: Template
    payload: bytes
    task: AnyTask | None
    options: Fields
    """The job's own, over its task's, over the defaults."""
    created: int = field(default_factory=now)
    state: str = "blocked"
    due: int = 0
    """By the clock of `Waiting`."""
    ticket: int = 0
    parents: list["Record"] = field(default_factory=list)
    dependents: list["Record"] = field(default_factory=list)
    awaited: int = 0
    retries: int = 0
    deferrals: int = 0
    claim: int = 0
    started: int = 0
    finished: int = 0
    extras: Fields = field(default_factory=dict)
    result: bytes = b""
    history: list[bytes] = field(default_factory=list)
    held: RunningJob | None = None
    noticed: bool = False
    """Whether the test has read how it ended."""

    @property
    def ended(self) -> bool:
        return self.state in ("complete", "dead", "cancelled")

    @property
    def delay(self) -> int:
        return int(self.options.get("delay") or self.options.get("at", 0) - self.created)

    @property
    def holds_unique(self) -> bool:
        return not self.ended or (self.state == "complete" and "unique_for" in self.options)

    @property
    def group(self) -> tuple[object, ...]:
        return tuple(self.options.get(name, "") for name in ("task", "queue", "group", "key"))
