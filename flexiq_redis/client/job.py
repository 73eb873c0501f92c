"""A handle on one job."""

from dataclasses import replace
from time import monotonic
from typing import Any, Generic, TypeVar

from flexiq_redis.client.core import Core, sync_and_async
from flexiq_redis.client.current import without_slot
from flexiq_redis.model.errors import (
    FlexiqError,
    JobCancelled,
    JobFailed,
    JobNotFound,
    RedisUnavailable,
    ResultTimeout,
)
from flexiq_redis.model.job import Event, EventType, JobInfo, JobStatus
from flexiq_redis.model.units import Duration, to_ms
from flexiq_redis.store import jobs
from flexiq_redis.store.plan import Plan, Sleep
from flexiq_redis.transport.inbox import Collect, Letter

R = TypeVar("R", covariant=True)


def deadline_in(timeout: Duration | None) -> float | None:
    return None if timeout is None else monotonic() + to_ms(timeout, "timeout") / 1000


def _worth_reading(letter: Letter) -> bool:
    if isinstance(letter, FlexiqError):
        raise letter
    return not isinstance(letter, Event) or letter.status.ended or letter.type is EventType.DELETED


def await_end(core: Core, job_id: str, deadline: float | None, *, result: bool, brief: bool = False) -> Plan[JobInfo]:
    """Reads the job once, and again only when told that it has ended or that news may have been missed.

    With `brief`, only the status and result of a completed job are sure to be fresh.
    """
    inbox, job = core.inbox, None
    with inbox.mailbox([job_id]) as mailbox:
        stale = True
        while True:
            if stale:
                try:
                    found = (yield from jobs.watch([job_id], inbox.name, core.codec, result=result))[0][job_id]
                except RedisUnavailable:
                    if job is None or (deadline is not None and monotonic() >= deadline):
                        raise
                    yield Sleep(0.1)
                    continue
                if isinstance(found, JobNotFound):
                    raise found
                if found.status.ended:
                    return found
                job = found
            left = None if deadline is None else deadline - monotonic()
            if left is not None and left <= 0:
                raise ResultTimeout(f"job {job_id} has not ended yet")
            letters = yield without_slot(
                Collect(inbox, mailbox, left), job.task if job else "", lambda: mailbox.post(None)
            )
            for letter in letters:
                if brief and job and isinstance(letter, bytes):
                    return replace(job, status=JobStatus.COMPLETE, result=letter)
            stale = any(map(_worth_reading, letters))


def failure(core: Core, job: JobInfo) -> Plan[FlexiqError]:
    """The error that stands for a job that ended without completing."""
    if job.status is JobStatus.CANCELLED:
        return JobCancelled(f"job {job.id} was cancelled: {job.error}")
    history = (yield from jobs.read(job.id, core.codec, history=True)).history
    return JobFailed(f"job {job.id} ({job.task}) is dead: {job.error}", history[-1].traceback if history else "")


class Job(Generic[R]):
    __slots__ = ("core", "deduplicated", "id")

    def __init__(self, core: Core, job_id: str) -> None:
        self.core = core
        self.id = job_id
        self.deduplicated = False
        """Whether the enqueue found this job, by its id or unique key, rather than creating it."""

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def plan_info(self, *, payload: bool = False, result: bool = False, history: bool = False) -> Plan[JobInfo]:
        """Everything about the job, freshly read."""
        return jobs.read(self.id, self.core.codec, payload=payload, result=result, history=history)

    def _status(self) -> Plan[JobStatus]:
        return (yield from self.plan_info()).status

    def plan_join(self, timeout: Duration | None = None, *, result: bool = False) -> Plan[JobInfo]:
        """Waits for the job to end, in whatever way. Raises JobNotFound or ResultTimeout."""
        return await_end(self.core, self.id, deadline_in(timeout), result=result)

    def _value(self, timeout: Duration | None) -> Plan[Any]:
        job = yield from await_end(self.core, self.id, deadline_in(timeout), result=True, brief=True)
        if job.status is not JobStatus.COMPLETE:
            raise (yield from failure(self.core, job))
        return self.core.codec.decode_value(job.result or b"", whole=False)

    def plan_cancel(self, *, force: bool = False) -> Plan[JobInfo]:
        """Cancels a waiting job, or asks a running one to stop; `force` stops it as a timeout would."""
        (outcome,) = yield from jobs.operate("cancel", [self.id], self.core.codec, force=force)
        if outcome.job is None:
            raise outcome.error or JobNotFound(self.id)
        return outcome.job

    info, ainfo = sync_and_async(plan_info)
    join, ajoin = sync_and_async(plan_join)
    cancel, acancel = sync_and_async(plan_cancel)

    @property
    def status(self) -> JobStatus:
        return self.core.transport.run(self._status())

    async def astatus(self) -> JobStatus:
        return await self.core.transport.arun(self._status())

    def result(self, timeout: Duration | None = None) -> R:
        """Waits for the return value. Raises JobFailed, JobCancelled, JobNotFound or ResultTimeout."""
        value: R = self.core.transport.run(self._value(timeout))
        return value

    async def aresult(self, timeout: Duration | None = None) -> R:
        value: R = await self.core.transport.arun(self._value(timeout))
        return value
