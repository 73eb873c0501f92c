"""A process that runs isolated jobs, one at a time, on its main thread."""

import asyncio
import os
import signal
import threading
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, copy_context
from queue import SimpleQueue
from typing import Any

from flexiq_redis.worker import failures, forks, logs, process_table, startup
from flexiq_redis.worker.app import App
from flexiq_redis.worker.attempt import Attempts
from flexiq_redis.worker.channel import BYTES, Channel
from flexiq_redis.worker.config import WorkerConfig
from flexiq_redis.worker.footprint import green_threads
from flexiq_redis.worker.held import HeldJob, Host, Kind
from flexiq_redis.worker.lending import Lender


def _surroundings() -> object:
    """What a job may change that the next one must not find changed."""
    try:
        directory = os.getcwd()
    except OSError:
        directory = None
    os.umask(mask := os.umask(0o077))
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return directory, dict(os.environ), mask, handlers, signal.getitimer(signal.ITIMER_REAL)[0] > 0, green_threads()


class _Sandbox(Lender):
    def __init__(self, channel: Channel, app: App, host: Host) -> None:
        self._channel = channel
        self._tasks = app.tasks or {}
        self._attempts = Attempts(app.queue)
        self._host = host
        self._job: HeldJob | None = None
        self._inbox: SimpleQueue[bool] = SimpleQueue()
        self._grants: deque[Future[None]] = deque()
        self._sending = threading.Lock()
        host.lender = self

    def _send(self, *message: Any) -> None:
        with self._sending:
            self._channel.send(message)

    def lend(self, job: HeldJob, awaited: str) -> bool:
        if is_running := job is self._job:
            self._send("lend", awaited)
        return is_running

    def reclaim(self, job: HeldJob) -> Future[None]:
        self._grants.append(granted := Future[None]())
        self._send("reclaim") if job is self._job else self._grants.pop().set_result(None)
        return granted

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while (message := self._channel.receive())[0] != "exit":
                self._obey(*message)
                del message
        self._inbox.put(False)

    def _obey(self, order: str, detail: Any = None) -> None:
        if order == "run" and detail[0][0]["task"] not in self._tasks:
            self._send("unknown")
        elif order == "run":
            host, task = self._host, self._tasks[detail[0][0]["task"]]
            members = [
                HeldJob(Kind(host, fields, task, False), claim, seq, job_id, payload.encode(BYTES), label.encode(BYTES))
                for fields, label, claim, seq, job_id, payload in detail
            ]
            self._job = HeldJob.batch(members) if task.is_batch else members[0]
            self._inbox.put(True)
        elif order == "stopping":
            self._host.stopping = True
        elif order == "granted":
            self._grants.popleft().set_result(None)
        elif (job := self._job) and job.claim == detail:
            job.cancel()

    async def _run_async(self, job: HeldJob) -> None:
        job.runner = asyncio.current_task()
        await self._attempts.arun(job)
        forks.leave_if_copy(job)

    def _run(self, job: HeldJob) -> list[Any]:
        if job.kind.on_loop:
            Context().run(self._host.run_async, self._run_async(job))
        else:
            Context().run(self._attempts.run, job)
        self._job = job.runner = None
        return [m.report and [m.report[0], m.report[1].decode(BYTES)] for m in job.members or [job]]

    def serve(self, config: WorkerConfig) -> None:
        threading.Thread(target=self._listen, name="flexiq-listen", daemon=True).start()
        as_found = _surroundings()
        self._send("ready")
        while self._inbox.get() and self._job:
            reports = self._run(self._job)
            too_large = config.max_memory is not None and process_table.resident_bytes() > config.max_memory
            self._send("reports", reports, too_large or _surroundings() != as_found)


def main(descriptor: int) -> None:
    channel, config, lease = startup.begin(descriptor, isolated=True)
    with asyncio.Runner() as runner:
        try:
            app = App.load(config)
            logs.set_up(config)
            startup.run_hooks(app.queue.core.hooks.on_worker_start, runner.run)
            startup.settle_in()
        except BaseException as error:
            channel.send(["failed", failures.summary(error).encode(errors="backslashreplace").decode()])
            raise
        host = Host(app.queue.core.transport, lease, lambda coroutine: runner.run(coroutine, context=copy_context()))
        _Sandbox(channel, app, host).serve(config)
        startup.run_hooks(app.queue.core.hooks.on_worker_stop, runner.run)
