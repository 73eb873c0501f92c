"""`current_job` and `current_worker`: the job that the calling code is running for, and its process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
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

    def _without_slot(self, step: Any, awaited: str, wake: Callable[[], object] | None) -> Any:
        return step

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


def without_slot(step: Any, awaited: str, wake: Callable[[], object] | None = None) -> Any:
    """For a plan's step that blocks until a job of the task `awaited` has news, or until `wake` is called.

    Inside a job, that job gives up its slot meanwhile.
    """
    return job._without_slot(step, awaited, wake) if (job := running.get()) else step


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


class CurrentWorker:
    """False outside a worker's processes. It is set before the app is imported."""

    def __init__(self) -> None:
        self._place: tuple[int, bool] | None = None

    def enter(self, index: int, *, isolated: bool) -> None:
        self._place = index, isolated

    def _found(self) -> tuple[int, bool]:
        if self._place is None:
            raise FlexiqError("current_worker is only set in a worker's processes")
        return self._place

    @property
    def index(self) -> int:
        """From 0 to one less than `--processes`. A replacement, or an isolated process, has that of its origin."""
        return self._found()[0]

    @property
    def isolated(self) -> bool:
        """Whether this process was started for isolated jobs."""
        return self._found()[1]

    def __bool__(self) -> bool:
        return self._place is not None


current_worker = CurrentWorker()
