"""Isolated jobs: each runs in a process that runs nothing else meanwhile, and that can simply be killed."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue
from subprocess import TimeoutExpired
from time import monotonic
from typing import Any

from flexiq_redis.store import claims
from flexiq_redis.worker import logs
from flexiq_redis.worker.app import App
from flexiq_redis.worker.attempt import DEFER_MS, Attempts, stop_error
from flexiq_redis.worker.config import WorkerConfig
from flexiq_redis.worker.held import HeldJob, Host, Kind, task_stopper
from flexiq_redis.worker.logs import about, log
from flexiq_redis.worker.process_group import Channel, describe_exit, leave_signals_to_parent, start_python

START_SECONDS = 120.0
_IDLE_SECONDS = 60.0
_EXIT_SECONDS = 5.0
# Carries bytes in JSON unchanged.
_BYTES = "latin-1"


class Sandbox:
    def __init__(self, config: WorkerConfig, lease: str) -> None:
        self.group, self._channel = start_python(__name__)
        self._sending = threading.Lock()
        self.ready = False
        self.idle_since = 0.0
        self.tell(config.to_message() | {"lease": lease})

    def tell(self, message: Any) -> None:
        with self._sending, suppress(OSError):
            self._channel.send(message)

    def hear(self) -> Any:
        """None if the process has ended. Something that it forked may keep the channel open, hence the polling."""
        with suppress(EOFError, OSError):
            while not self._channel.poll(0.1):
                if self.group.process.poll() is not None:
                    return None
            return self._channel.receive()
        return None

    def close(self) -> int:
        self.tell(["exit"])
        with suppress(TimeoutExpired):
            self.group.process.wait(_EXIT_SECONDS)
        with self._sending:
            self._channel.close()
        return self.group.bury()


class Sandboxes:
    """A child's sandboxes. One is used again until it has been killed or long idle."""

    def __init__(self, config: WorkerConfig, host: Host, attempts: Attempts) -> None:
        self._config = config
        self._host = host
        self._attempts = attempts
        self._lock = threading.Lock()
        self._idle: list[Sandbox] = []
        self._busy: set[Sandbox] = set()

    def _take(self) -> Sandbox:
        while True:
            with self._lock:
                sandbox = self._idle.pop() if self._idle else None
            if sandbox is None or sandbox.group.process.poll() is None:
                return sandbox or Sandbox(self._config, self._host.lease)
            sandbox.close()

    def run(self, job: HeldJob, start_clock: Callable[[], None]) -> None:
        sandbox = self._take()
        self._busy.add(sandbox)
        job.stopper, job.armed = lambda _: sandbox.group.kill(), True
        members, reports = job.members or [job], None
        sandbox.ready = not job.stopped and (sandbox.ready or sandbox.hear() is not None)
        if sandbox.ready:
            start_clock()
            packed = [
                [m.kind.fields, m.kind.label.decode(_BYTES), m.claim, m.seq, m.id, m.payload.decode(_BYTES)]
                for m in members
            ]
            sandbox.tell(["run", packed])
            job.on_cancel = lambda: sandbox.tell(["cancel", job.claim])
            if job.cancelled:
                job.on_cancel()
            if self._host.stopping:
                sandbox.tell(["stopping"])
            reports = sandbox.hear()
        job.armed = False
        self._busy.discard(sandbox)
        if reports is not None:
            for member, report in zip(members, reports, strict=True):
                member.report = report and (report[0], report[1].encode(_BYTES))
        if reports is not None and not job.stopped:
            sandbox.idle_since = monotonic()
            with self._lock:
                return self._idle.append(sandbox)
        how = describe_exit(sandbox.close())
        if reports is None:
            self._account_for(job, sandbox, how)

    def _account_for(self, job: HeldJob, sandbox: Sandbox, how: str) -> None:
        if job.stopped == "cancel" or (job.stopped and sandbox.ready):
            self._attempts.failed(job, stop_error(job), begun=False)
        elif sandbox.ready:
            log.error("%s %s crashed: its process %s", job.task, job.id, how, extra=about(job))
            job.settle(claims.crashed(f"its process {how}", alone=job.claim == job.last))
        else:
            log.error("%s %s waits: a process for it %s on starting", job.task, job.id, how, extra=about(job))
            job.settle(claims.released(DEFER_MS))

    def announce_stop(self) -> None:
        for sandbox in list(self._busy):
            sandbox.tell(["stopping"])

    def retire(self, *, every: bool = False) -> None:
        with self._lock:
            old = [box for box in self._idle if every or monotonic() - box.idle_since > _IDLE_SECONDS]
            self._idle = [box for box in self._idle if box not in old]
        closers = [threading.Thread(target=box.close, daemon=True) for box in old]
        for closer in closers:
            closer.start()
        for closer in closers if every else ():
            closer.join()


def run_hooks(hooks: list[Callable[[], object]], run_async: Callable[[Any], object]) -> None:
    for hook in hooks:
        if inspect.iscoroutine(pending := hook()):
            run_async(pending)


def _listen(channel: Channel, app: App, host: Host, inbox: SimpleQueue[HeldJob | None]) -> None:
    job = None
    with suppress(EOFError, OSError):
        while (message := channel.receive())[0] != "exit":
            if message[0] == "run":
                task = (app.tasks or {})[message[1][0][0]["task"]]
                members = [
                    HeldJob(Kind(host, fields, label.encode(_BYTES), task), claim, seq, job_id, payload.encode(_BYTES))
                    for fields, label, claim, seq, job_id, payload in message[1]
                ]
                job = HeldJob.batch(members) if task.is_batch else members[0]
                job.kind.on_loop = task.is_async
                inbox.put(job)
            elif message[0] == "stopping":
                host.stopping = True
            elif job and job.claim == message[1]:
                job.cancel(force=False)
    inbox.put(None)


async def _run_async(attempts: Attempts, job: HeldJob) -> None:
    job.stopper = task_stopper()
    await attempts.arun(job)


def main(descriptor: int) -> None:
    leave_signals_to_parent()
    channel = Channel(descriptor)
    message = channel.receive()
    config = WorkerConfig.from_message(message)
    app = App.load(config)
    logs.set_up(config)
    attempts, hooks = Attempts(app.queue), app.queue.core.hooks
    inbox: SimpleQueue[HeldJob | None] = SimpleQueue()
    with asyncio.Runner() as runner:
        run_hooks(hooks.on_worker_start, runner.run)
        host = Host(attempts.transport, message["lease"])
        threading.Thread(target=_listen, args=(channel, app, host, inbox), daemon=True).start()
        channel.send("ready")
        while job := inbox.get():
            if job.kind.on_loop:
                runner.run(_run_async(attempts, job), context=copy_context())
            else:
                copy_context().run(attempts.run, job)
            channel.send([m.report and [m.report[0], m.report[1].decode(_BYTES)] for m in job.members or [job]])
        run_hooks(hooks.on_worker_stop, runner.run)
