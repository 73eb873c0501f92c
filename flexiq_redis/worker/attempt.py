"""One attempt at a job, in this process: from its payload, through the task, to a report."""

import asyncio
import logging
import traceback
from collections.abc import Sequence
from datetime import timedelta
from types import CoroutineType
from typing import Any

from flexiq_redis.client.current import running
from flexiq_redis.client.queue import Queue
from flexiq_redis.model.errors import (
    FlexiqError,
    InvalidRequest,
    JobCancelled,
    JobNotFound,
    JobTimeout,
    Retry,
    UndecodablePayload,
)
from flexiq_redis.model.units import format_duration, to_ms
from flexiq_redis.store import claims, jobs
from flexiq_redis.store.claims import Report
from flexiq_redis.store.enqueue import INLINE_BYTES
from flexiq_redis.store.plan import Plan, ReadBlob
from flexiq_redis.worker.held import HeldJob, absorb_stop
from flexiq_redis.worker.logs import about, log

Call = tuple[Sequence[Any], dict[str, Any]]

# How long a job waits when it is this process, not the job, that is at fault.
DEFER_MS = 5000


def stop_error(job: HeldJob) -> BaseException:
    if job.stopped == "timeout":
        return JobTimeout(f"ran longer than {format_duration(timedelta(seconds=job.kind.timeout))}")
    return JobCancelled("cancelled while running")


def read_payload(job: HeldJob) -> Plan[bytes]:
    if not (blob := job.kind.fields.get("blob")):
        return job.payload
    data: bytes | None = yield ReadBlob(blob)
    if data is None:
        raise UndecodablePayload("the payload is gone from Redis")
    return data


class Attempts:
    def __init__(self, queue: Queue) -> None:
        self.codec = queue.codec
        self.transport = queue.core.transport
        self.transport.reached = True  # by the supervisor, before it started this process
        self._on_start = queue.core.hooks.on_start
        self._on_outcome = queue.core.hooks.on_outcome

    def run(self, job: HeldJob) -> None:
        """Leaves the report on the job. `run` and `arun` differ only in how they wait."""
        running.set(job)
        kind, begun = job.kind, False
        try:
            try:
                job.armed = True
                if job.cancelled or job.stopped:
                    raise stop_error(job)
                call = self.codec.decode_call(job.payload) if kind.simple else self.transport.run(self._call(job))
                if call is None:
                    return
                begun = True
                for hook in self._on_start:
                    hook(job)
                value = kind.task.function(*call[0], **call[1])  # type: ignore[union-attr]
                if type(value) is CoroutineType:  # an async function behind a plain decorator
                    value = asyncio.run(value)
            finally:
                job.armed = False
                if job.stopped:
                    absorb_stop()
        except BaseException as error:
            return self.failed(job, error, begun)
        if (value is not None or self._on_outcome) and (large := self.returned(job, value)):
            self.transport.run(self.store_large(large))

    async def arun(self, job: HeldJob) -> None:
        running.set(job)
        kind, begun = job.kind, False
        try:
            try:
                job.armed = True
                if job.cancelled or job.stopped:
                    raise stop_error(job)
                call = (
                    self.codec.decode_call(job.payload) if kind.simple else await self.transport.arun(self._call(job))
                )
                if call is None:
                    return
                begun = True
                for hook in self._on_start:
                    hook(job)
                value = await kind.task.function(*call[0], **call[1])  # type: ignore[union-attr]
            finally:
                job.armed = False
        except BaseException as error:
            return self.failed(job, error, begun)
        if (value is not None or self._on_outcome) and (large := self.returned(job, value)):
            await self.transport.arun(self.store_large(large))

    def _arguments(self, job: HeldJob) -> Plan[Call]:
        args, kwargs = self.codec.decode_call((yield from read_payload(job)))
        if shape := job.kind.fields.get("inputs"):
            parents = yield from jobs.inputs(job.seq, self.codec)
            args = [jobs.input_value(shape, parents, self.codec.decode_value), *args]
        return args, kwargs

    def _call(self, job: HeldJob) -> Plan[Call | None]:
        """None for a batch that has no member left to run."""
        if job.members is None:
            return (yield from self._arguments(job))
        items = []
        for member in job.members:
            try:
                args, kwargs = yield from self._arguments(member)
                if len(args) + bool(kwargs) != 1:
                    raise UndecodablePayload(f"a batch task is sent one item, not {len(args) + len(kwargs)} arguments")
                items.append(args[0] if args else kwargs)
            except FlexiqError as error:
                member.report = self._report(member, error, begun=False)
        return ([items], {}) if items else None

    def returned(self, job: HeldJob, value: Any) -> list[tuple[HeldJob, bytes]]:
        """Reports a return value. Gives back the results that are too large for a script."""
        large: list[tuple[HeldJob, bytes]] = []
        failure: Exception | None = None
        try:
            results = self._results(job, value)
        except InvalidRequest as error:
            results, failure = [], error
            job.settle(self._report(job, error, fatal=True))
        for member, result in results:
            try:
                if isinstance(result, Exception) and job.members:
                    member.report = self._report(member, result)
                elif len(data := self.codec.encode_value(result)) > INLINE_BYTES:
                    large.append((member, data))
                elif data:
                    member.report = claims.completed(data)
            except Exception as error:
                # Another attempt would repeat the task's effects, only to fail in the same way.
                member.report, failure = self._report(member, error, fatal=True), error
        self._tell_hooks(job, None if failure else value, failure)
        return large

    def _results(self, job: HeldJob, value: Any) -> list[tuple[HeldJob, Any]]:
        if job.members is None:
            return [(job, value)]
        members = [member for member in job.members if member.report is None]
        if value is not None and not (isinstance(value, list | tuple) and len(value) == len(members)):
            raise InvalidRequest(
                f"a batch task must return None or a list of {len(members)} results, not {value!r:.80}"
            )
        return list(zip(members, value or (), strict=False))

    def store_large(self, results: list[tuple[HeldJob, bytes]]) -> Plan[None]:
        for job, data in results:
            job.report = yield from claims.completed_large(data)

    def failed(self, job: HeldJob, error: BaseException, begun: bool) -> None:
        if job.stopped and isinstance(error, JobTimeout | asyncio.CancelledError):
            error = stop_error(job).with_traceback(error.__traceback__)
        job.settle(self._report(job, error, begun))
        if begun:
            self._tell_hooks(job, None, error)

    def _report(self, job: HeldJob, error: BaseException, begun: bool = True, fatal: bool = False) -> Report:
        task, delay, level = job.kind.task, None, logging.ERROR
        if error.__traceback__ and error.__traceback__.tb_next and error.__traceback__.tb_frame.f_globals is globals():
            error = error.with_traceback(error.__traceback__.tb_next)  # our own frame helps nobody
        described = traceback.TracebackException.from_exception(error)
        summary = f"{type(error).__name__}: {described}".removesuffix(": ")
        if isinstance(error, JobCancelled) and job.cancelled:
            level = logging.INFO
        elif not begun and isinstance(error, UndecodablePayload | JobNotFound):
            fatal = True
        elif not begun and isinstance(error, FlexiqError):
            log.warning("%s %s cannot run here, and waits: %s", job.task, job.id, error, extra=about(job))
            return claims.released(DEFER_MS)
        elif isinstance(error, Retry):
            level = logging.INFO
            delay = None if error.delay is None else to_ms(error.delay, "delay")
        elif task and not isinstance(error, JobTimeout):
            fatal = fatal or task.gives_up_on(error)
        shown = error if level == logging.ERROR else None
        log.log(level, "%s %s failed: %s", job.task, job.id, summary, exc_info=shown, extra=about(job))
        return claims.failed(summary, "".join(described.format()), self.codec, fatal=fatal, delay=delay)

    def _tell_hooks(self, job: HeldJob, value: Any, error: BaseException | None) -> None:
        for hook in self._on_outcome:
            try:
                hook(job, value, error)
            except BaseException:
                log.exception("an on_outcome hook failed for %s %s", job.task, job.id, extra=about(job))
