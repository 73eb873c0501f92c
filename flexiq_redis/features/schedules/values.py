"""A schedule as it was when it was read, and what one can be told."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from flexiq_redis.features.schedules.cron import Cron
from flexiq_redis.model.options import SharedOptions
from flexiq_redis.model.units import Duration

Overlap = Literal["allow", "skip"]


class TickOptions(SharedOptions, total=False):
    """The options of each job that a schedule enqueues."""

    expires: Duration | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Schedule:
    name: str
    task: str
    queue: str
    cron: str
    timezone: str
    overlap: Overlap
    catch_up: bool
    paused: bool
    next_run: datetime | None
    """None while it is paused."""
    priority: int | None = None
    max_retries: int | None = None
    timeout: timedelta | None = None
    app: str | None = None
    """The app whose code declares it."""
    edited: bool = False
    """Whether an operator has replaced what the code declares."""
    served: bool = True
    """Whether a worker that would fire it is running."""
    last_run: datetime | None = None
    last_job_id: str | None = None
    fired: int = 0
    skipped: int = 0
    skip_reason: str | None = None
    """Why its latest tick was skipped, if it was."""
    problem: str | None = None
    """Why the tick that is due has not been enqueued yet."""
    payload: bytes | None = None
    """Not in listings."""

    def describe(self) -> str:
        """When it fires, in words."""
        return Cron(self.cron, self.timezone).describe()

    def upcoming(self, count: int = 5) -> list[datetime]:
        if self.next_run is None:
            return []
        return [self.next_run, *Cron(self.cron, self.timezone).upcoming(self.next_run, count - 1)][:count]
