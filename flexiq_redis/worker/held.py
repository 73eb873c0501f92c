"""A job while a worker process holds it."""

import asyncio
import ctypes
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import orjson

from flexiq_redis.client.current import RunningJob
from flexiq_redis.client.queue import AnyTask
from flexiq_redis.model.errors import JobTimeout
from flexiq_redis.store import leases
from flexiq_redis.store.claims import Report
from flexiq_redis.store.plan import Fields
from flexiq_redis.transport.runner import Transport

_interrupting = threading.Lock()


@dataclass(slots=True)
class Host:
    """The process that holds jobs."""

    transport: Transport
    lease: str
    stopping: bool = False


@dataclass(slots=True)
class Pace:
    """How long a task's jobs have lately taken, in seconds."""

    mean: float = 0
    samples: int = 0
    short: bool = False


@dataclass(slots=True)
class Kind:
    """What the jobs of one exchange that look alike have in common."""

    host: Host
    fields: Fields
    """As the exchange described them."""
    label: bytes
    task: AnyTask | None
    """None if a command runs them."""
    pace: Pace = field(default_factory=Pace)
    generation: float = 0
    claimed_at: float = 0

    timeout: float = field(init=False)
    isolated: bool = field(init=False)
    on_loop: bool = field(init=False)
    simple: bool = field(init=False)
    """Its arguments are just its payload."""

    def __post_init__(self) -> None:
        fields, task = self.fields, self.task
        self.timeout = fields["timeout"] / 1000
        self.isolated = task is not None and ("isolate" in fields or task.isolates(fields["timeout"]))
        self.on_loop = task is not None and task.is_async and not self.isolated
        self.simple = task is not None and not task.is_batch and "blob" not in fields and "inputs" not in fields


class HeldJob(RunningJob):
    """One job, or (with `members`) a batch that runs as one."""

    __slots__ = (
        "ahead",
        "armed",
        "kind",
        "last",
        "members",
        "on_cancel",
        "payload",
        "report",
        "seq",
        "stopped",
        "stopper",
        "took",
    )

    def __init__(self, kind: Kind, claim: int, seq: str, job_id: str, payload: bytes) -> None:
        self.kind = kind
        self.claim = self.last = claim
        self.seq = seq
        self.id = job_id
        self.payload = payload
        self.members: list[HeldJob] | None = None
        self.report: Report | None = None
        """How it ended, unless it completed with no result."""
        self.took = -1.0
        self.ahead = False
        """Claimed ahead, and so not counted against the slots."""
        self.cancelled = self.armed = False
        self.stopped: Literal["timeout", "cancel"] | None = None
        self.stopper: Callable[[HeldJob], object] | None = None
        """Stops its code, while it is armed."""
        self.on_cancel: Callable[[], object] | None = None

    @classmethod
    def batch(cls, members: list["HeldJob"]) -> "HeldJob":
        first = members[0]
        unit = cls(first.kind, first.claim, first.seq, first.id, b"")
        unit.members, unit.last = members, members[-1].claim
        return unit

    @property
    def task(self) -> str:
        return str(self.kind.fields["task"])

    @property
    def queue(self) -> str:
        return str(self.kind.fields["queue"])

    @property
    def retry_count(self) -> int:
        return int(self.kind.fields.get("retries", 0))

    @property
    def stopping(self) -> bool:
        return self.kind.host.stopping

    def _label(self) -> Mapping[str, Any]:
        label: Mapping[str, Any] = orjson.loads(self.kind.label or b"{}")
        return label

    def _report_progress(self, percent: float) -> None:
        host = self.kind.host
        host.transport.run(leases.progress(self.seq, host.lease, self.claim, percent))

    async def _areport_progress(self, percent: float) -> None:
        host = self.kind.host
        await host.transport.arun(leases.progress(self.seq, host.lease, self.claim, percent))

    def settle(self, report: Report) -> None:
        """For a batch, the members that have no report of their own get this one."""
        for job in self.members or (self,):
            job.report = job.report or report

    def stop(self, why: Literal["timeout", "cancel"]) -> None:
        """From another thread, once. The runner disarms the job and then looks at `stopped`; this does the reverse."""
        with _interrupting:
            if self.stopped is None:
                self.stopped = why
                if self.armed and self.stopper:
                    self.stopper(self)

    def cancel(self, force: bool) -> None:
        asked, self.cancelled = self.cancelled, True
        if force or self.kind.on_loop:
            self.stop("cancel")
        elif self.on_cancel and not asked:
            self.on_cancel()


def thread_stopper() -> Callable[[HeldJob], object]:
    """Raises JobTimeout in the calling thread, as soon as that runs Python code."""
    thread = ctypes.c_ulong(threading.get_ident())
    return lambda _: ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(JobTimeout))


def absorb_stop() -> None:
    """After disarming a stopped job: makes sure that its exception cannot land in later code."""
    with _interrupting:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(threading.get_ident()), None)


def task_stopper() -> Callable[[HeldJob], object]:
    """Cancels the calling asyncio task, if it is still running that job when the loop gets to it."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    return lambda job: loop.call_soon_threadsafe(lambda: job.armed and task and task.cancel())
