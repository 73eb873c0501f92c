"""A job that waits for another gives up its slot meanwhile, so that the other can run."""

import asyncio
import logging
import threading
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Protocol

from flexiq_redis.worker import logs
from flexiq_redis.worker.clock import monotonic
from flexiq_redis.worker.held import HeldJob
from flexiq_redis.worker.shared_status import DEADLINE, LENT, MAX_LENT, SharedStatus

# Each may hold a thread and a database connection, so past this many the jobs that they wait for go first.
_WAITING_OF_ONE_TASK = 50


class Lender(ABC):
    @abstractmethod
    def lend(self, job: HeldJob, awaited: str) -> bool:
        """Begins one of the job's waits, for a job of the task `awaited`. False if it has to keep its slot."""

    @abstractmethod
    def reclaim(self, job: HeldJob) -> Future[None]:
        """Ends one of its waits. The future is done when the job may go on."""

    def during(self, job: HeldJob, step: Any, awaited: str, wake: Callable[[], object] | None) -> "_Wait":
        return _Wait(self, job, step, awaited, wake)


@dataclass(frozen=True, slots=True)
class _Wait:
    """A step of a plan that runs another, a blocking one, without the job's slot."""

    lender: Lender
    job: HeldJob
    step: Any
    awaited: str
    wake: Callable[[], object] | None

    def run(self) -> Any:
        job, wake = self.job, self.wake
        thread = job.runner
        # A thread that is merely waiting can be woken to stop, which spares its process an interruption.
        if not (wake and job.armed and thread == threading.get_ident()):
            return self._wait(SimpleQueue())
        go_on: SimpleQueue[object] = SimpleQueue()

        def stop(force: bool) -> None:
            if force:
                go_on.put(None)
                wake()

        job.disarm()
        job.runner = stop
        try:
            heard = None if job.stop else self._wait(go_on)
        finally:
            job.runner, job.armed = thread, True
        if job.stop:
            raise job.stop_error()
        return heard

    def _wait(self, go_on: SimpleQueue[object]) -> Any:
        """Anything put in `go_on` ends the wait for a slot."""
        if not self.lender.lend(self.job, self.awaited):
            return self.step.run()
        try:
            return self.step.run()
        finally:
            self.lender.reclaim(self.job).add_done_callback(go_on.put)
            go_on.get()

    async def arun(self) -> Any:
        if not self.lender.lend(self.job, self.awaited):
            return await self.step.arun()
        try:
            return await self.step.arun()
        finally:
            if not (granted := self.lender.reclaim(self.job)).done():
                await asyncio.shield(asyncio.wrap_future(granted))


class SlotPool(Protocol):
    @property
    def running(self) -> Mapping[int, HeldJob]: ...
    def take(self) -> bool: ...
    def give(self) -> None: ...
    def wake(self) -> None: ...
    def ring(self) -> None: ...


@dataclass(slots=True)
class _Loan:
    awaited: str
    waits: int = 0
    granted: Future[None] | None = None
    """While it is in line for a slot."""
    time_left: float = 0


class Loans(Lender):
    """Only jobs' own threads wait for its lock, and the watchdog before it has interrupted any."""

    def __init__(self, pool: SlotPool, status: SharedStatus, slots: int) -> None:
        self.lent: dict[HeldJob, _Loan] = {}
        self.in_line: deque[HeldJob] = deque()
        """Jobs whose wait is over. They get a slot before any new job does."""
        self.skip: dict[str, bool] = {}
        """Tasks of which so many jobs wait that no more should be claimed."""
        self._pool = pool
        self._cells = status.cells
        self._slots = slots
        self._lock = threading.RLock()
        self._warned = False
        self._crowding: list[str] = []
        self._awaited_before: list[str] = []

    @property
    def count(self) -> int:
        """How many running jobs do not want a slot."""
        return len(self.lent) - len(self.in_line)

    def waits(self) -> tuple[list[str], list[str]]:
        """The tasks whose jobs are waiting, and those that they wait for. It takes no lock."""
        loans = [(job.task, loan.awaited) for job, loan in self.lent.copy().items() if not job.stop]
        return sorted({task for task, _ in loans}), sorted({awaited for _, awaited in loans})

    def inherit(self, crowding: list[str], awaited: list[str]) -> None:
        """From the processes that this one replaces: the tasks with too many waiting jobs, and what is waited for."""
        with self._lock:
            self._crowding, self._awaited_before = crowding, awaited
            self._publish()

    def lend(self, job: HeldJob, awaited: str) -> bool:
        with self._lock:
            if loan := self.lent.get(job):
                loan.waits += 1
                self._leave_line(job, loan)
            elif len(self.lent) >= MAX_LENT:
                if not self._warned:
                    self._warned = True
                    logs.later(
                        logging.WARNING, "%d jobs are waiting for other jobs; more will keep their slots", MAX_LENT
                    )
                return False
            else:
                # A job that ends drops its runner and then looks in `lent`; this does the reverse.
                self.lent[job] = _Loan(awaited, waits=1)
                if job.runner is None or self._pool.running.get(job.row) is not job:
                    del self.lent[job]
                    return False
                self._pool.give()
            self._publish()
        self._pool.wake()
        return True

    def reclaim(self, job: HeldJob) -> Future[None]:
        granted: Future[None] = Future()
        with self._lock:
            if loan := self.lent.get(job):
                loan.waits -= 1
            if loan is None or loan.waits or job.stop:
                granted.set_result(None)
                return granted
            # Time spent behind other jobs does not count towards its timeout.
            loan.granted, loan.time_left = granted, self._cells[job.row + DEADLINE] - monotonic()
            self._cells[job.row + DEADLINE] = float("inf")
            self.in_line.append(job)
            self.serve_line()
            self._publish()
        return granted

    def serve_line(self) -> None:
        with self._lock:
            while self.in_line and self._pool.take():
                job = self.in_line[0]
                self._leave_line(job, self.lent.pop(job))
                self._publish()

    def close(self, job: HeldJob) -> bool:
        """For a job that has ended. Returns whether it was without a slot."""
        with self._lock:
            if loan := self.lent.pop(job, None):
                self._leave_line(job, loan)
                self._publish()
            return loan is not None

    def _leave_line(self, job: HeldJob, loan: _Loan) -> None:
        if granted := loan.granted:
            loan.granted = None
            self.in_line.remove(job)
            self._cells[job.row + DEADLINE] = monotonic() + loan.time_left
            granted.set_result(None)

    def _publish(self) -> None:
        self._cells[LENT] = self.count
        crowding = set(self._crowding)
        if len(self.lent) >= min(self._slots, _WAITING_OF_ONE_TASK):
            for (task, isolated), count in Counter((job.task, job.kind.isolated) for job in self.lent).items():
                if count >= (self._slots if isolated else _WAITING_OF_ONE_TASK):
                    crowding.add(task)
        if crowding:
            crowding.difference_update(self._awaited_before, (loan.awaited for loan in self.lent.values()))
        self.skip = dict.fromkeys(crowding, True)
        self._pool.ring()
