"""`current_job`: the job that the calling code is running for."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, cast

from flexiq_redis.model.errors import FlexiqError, InvalidRequest, JobCancelled


class RunningJob(ABC):
    __slots__ = ("cancelled", "claim", "id")

    id: str
    claim: int
    """Rises with each delivery, so it can fence writes to other systems."""
    cancelled: bool

    @property
    @abstractmethod
    def task(self) -> str: ...

    @property
    @abstractmethod
    def queue(self) -> str: ...

    @property
    @abstractmethod
    def retry_count(self) -> int: ...

    @property
    @abstractmethod
    def stopping(self) -> bool:
        """Whether the worker is shutting down, and would like the job to end soon."""

    @abstractmethod
    def _label(self) -> Mapping[str, Any]: ...

    @abstractmethod
    def _report_progress(self, percent: float) -> None: ...

    @abstractmethod
    async def _areport_progress(self, percent: float) -> None: ...

    @property
    def metadata(self) -> str | None:
        return self._label().get("metadata")

    @property
    def headers(self) -> Mapping[str, str]:
        return cast("Mapping[str, str]", self._label().get("headers", {}))

    def update_progress(self, percent: float) -> None:
        """Raises LeaseLost if the job has been given to another worker."""
        self._report_progress(_percent(percent))

    async def aupdate_progress(self, percent: float) -> None:
        await self._areport_progress(_percent(percent))

    def check_cancelled(self) -> None:
        """Raises JobCancelled if the job has been cancelled. It makes no call, so it suits a tight loop."""
        if self.cancelled:
            raise JobCancelled("cancelled while running")


def _percent(value: object) -> float:
    if not isinstance(value, int | float) or not 0 <= value <= 100:
        raise InvalidRequest(f"progress must be a number from 0 to 100, not {value!r:.80}")
    return float(value)


running: ContextVar[RunningJob | None] = ContextVar("flexiq_job", default=None)


class _Current:
    """False outside a task."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # a tool is inspecting the module
            raise AttributeError(name)
        if (job := running.get()) is None:
            raise FlexiqError("current_job is only set while a worker runs a task")
        return getattr(job, name)

    def __bool__(self) -> bool:
        return running.get() is not None


current_job = cast("RunningJob", _Current())
