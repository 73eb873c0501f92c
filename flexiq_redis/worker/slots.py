"""Where a child's jobs run. A slot runs one job at a time, on its thread or on the event loop.

Slots take jobs from one line, in order. They are woken one by one, each by the one before, so a burst
of very short jobs is run by a single thread and does not make all of them fight over the GIL.
"""

import asyncio
import os
import threading
import types
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import Context, copy_context
from queue import SimpleQueue
from time import monotonic
from typing import Any

from flexiq_redis.store import claims
from flexiq_redis.worker.attempt import Attempts
from flexiq_redis.worker.command import Command
from flexiq_redis.worker.held import HeldJob, task_stopper, thread_stopper
from flexiq_redis.worker.logs import about, log
from flexiq_redis.worker.sandbox import START_SECONDS, Sandboxes
from flexiq_redis.worker.shared_status import DEADLINE, FIRST, GENERATION, HIGHEST, LAST, SharedStatus, slot_base
from flexiq_redis.worker.threads import LoopThreads

_JOBS_BETWEEN_YIELDS = 64


@types.coroutine
def _within(context: Context, coroutine: Coroutine[Any, Any, None]) -> Generator[Any, Any, None]:
    """Gives a job a context of its own, for much less than a task of its own would cost."""
    resume: Callable[[Any], Any] = coroutine.send
    value = None
    while True:
        try:
            awaited = context.run(resume, value)
        except StopIteration:
            return
        try:
            resume, value = coroutine.send, (yield awaited)
        except BaseException as error:
            resume, value = coroutine.throw, error


class Slots:
    def __init__(
        self, count: int, status: SharedStatus, attempts: Attempts, sandboxes: Sandboxes, command: str | None
    ) -> None:
        self.ready: deque[HeldJob] = deque()
        self.finished: deque[HeldJob] = deque()
        self.running: list[HeldJob | None] = [None] * count
        self.waking: dict[int, float] = {}
        """Slots that have been woken and have not yet looked for a job, and since when."""
        self.listening = False
        """Set by whoever wants the wake_pipe rung when a job has finished."""
        self.wake_pipe, self._wake_writer = os.pipe()
        os.set_blocking(self._wake_writer, False)
        self._cells = status.cells
        self._attempts = attempts
        self._sandboxes = sandboxes
        self._command = None if command is None else Command(command, attempts)
        self._idle = list(reversed(range(count)))
        self._threads: dict[int, SimpleQueue[None]] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._loop_threads = LoopThreads(count)
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._starting = threading.Lock()

    def ring(self) -> None:
        self.listening = False
        with suppress(BlockingIOError):
            os.write(self._wake_writer, b"!")

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._loop.set_default_executor(self._loop_threads)
                threading.Thread(target=self._keep_loop, args=(self._loop,), name="flexiq-loop", daemon=True).start()
            return self._loop

    def _keep_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        asyncio.set_event_loop(loop)
        while True:  # a job may stop the loop, or raise SystemExit in a task of its own
            with suppress(BaseException):
                loop.run_forever()

    def wake(self) -> None:
        """Wakes one slot, if a job is waiting and no slot is on its way."""
        if self.waking:
            return
        try:
            on_loop = self.ready[0].kind.on_loop
            slot = self._idle.pop()
        except IndexError:
            return
        self.waking[slot] = monotonic()
        if on_loop:
            (self._loop or self.loop).call_soon_threadsafe(self._start_task, slot, context=Context())
        elif slot in self._threads:
            self._threads[slot].put(None)
        else:
            self._threads[slot] = SimpleQueue()
            threading.Thread(target=self._serve_thread, args=(slot,), name=f"flexiq-{slot}", daemon=True).start()

    def _start_task(self, slot: int) -> None:
        self._tasks[slot] = asyncio.create_task(self._serve_loop(slot))

    def _begin(self, slot: int, base: int, on_loop: bool) -> tuple[HeldJob, float] | None:
        """Takes the next job, and shows it on the status. None if there is none for this side."""
        ready, cells = self.ready, self._cells
        while True:
            try:
                job = ready.popleft()
            except IndexError:
                return None
            kind = job.kind
            if kind.on_loop is not on_loop:
                ready.appendleft(job)
                return None
            # The supervisor raises the generation and then reads the status; this does the reverse.
            cells[base + LAST] = last = job.last
            if last > cells[base + HIGHEST]:
                cells[base + HIGHEST] = last
            if cells[GENERATION] == kind.generation:
                break
            job.settle(claims.released())
            self.finished.append(job)
        if ready and not self.waking:
            self.wake()
        started = monotonic()
        cells[base + DEADLINE] = started + kind.timeout + START_SECONDS * kind.isolated
        cells[base + FIRST] = job.claim
        self.running[slot] = job
        return job, started

    def _end(self, slot: int, base: int, job: HeldJob, started: float) -> None:
        self.running[slot] = None
        self._cells[base + FIRST] = 0
        job.took = monotonic() - started
        self.finished.append(job)
        if self.listening and not (job.ahead and self.ready):
            self.ring()

    def _rest(self, slot: int) -> None:
        self._idle.append(slot)
        self.wake()

    def _blame_worker(self, job: HeldJob) -> None:
        log.exception("the worker could not run %s %s", job.task, job.id, extra=about(job))
        job.settle(claims.crashed("the worker could not run it; see its log", alone=False))

    def _serve_thread(self, slot: int) -> None:
        base, stopper, run, calls = slot_base(slot), thread_stopper(), self._attempts.run, self._threads[slot]
        while True:
            del self.waking[slot]
            while begun := self._begin(slot, base, False):
                job, started = begun
                try:
                    if self._command:
                        self._command.run(job)
                    elif job.kind.isolated:
                        self._run_isolated(job, base)
                    else:
                        job.stopper = stopper
                        copy_context().run(run, job)
                except BaseException:
                    self._blame_worker(job)
                self._end(slot, base, job, started)
            self._rest(slot)
            calls.get()

    def _run_isolated(self, job: HeldJob, base: int) -> None:
        def start_clock() -> None:
            self._cells[base + DEADLINE] = monotonic() + job.kind.timeout

        self._sandboxes.run(job, start_clock)

    async def _serve_loop(self, slot: int) -> None:
        base, arun, task, stopper = slot_base(slot), self._attempts.arun, self._tasks[slot], task_stopper()
        del self.waking[slot]
        for _ in range(_JOBS_BETWEEN_YIELDS):
            # A cancellation that was meant for one job must not reach the next.
            if task.cancelling() or not (begun := self._begin(slot, base, True)):
                break
            job, started = begun
            job.stopper = stopper
            try:
                await _within(copy_context(), arun(job))
                if job.stopped:
                    await self._loop_threads.outlast(job)
            except BaseException:
                self._blame_worker(job)
            self._end(slot, base, job, started)
        self._rest(slot)

    def stop_overdue(self) -> None:
        now = monotonic()
        for slot, job in enumerate(self.running):
            if job and now >= self._cells[slot_base(slot) + DEADLINE] and self.running[slot] is job:
                job.stop("timeout")
