"""Plain jobs that one token sends while Redis is busy with its last ones go together. None waits for company."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from flexiq_redis.api.enqueue import Drafter, NewJob, _read_back, enqueue_one
from flexiq_redis.api.wire import Document
from flexiq_redis.client.queue import Queue
from flexiq_redis.model.errors import RedisUnavailable
from flexiq_redis.store.audit import actor
from flexiq_redis.store.enqueue import Draft, Template
from flexiq_redis.store.plan import Plan

_MOST = 100
_SMALL_BYTES = 8192


@dataclass(frozen=True, slots=True)
class Member:
    """A step: waits for the job's document."""

    job: NewJob
    draft: Draft
    answer: asyncio.Future[Document]

    async def arun(self) -> Document:
        return await self.answer


def _options(template: Template) -> bytes | None:
    return template.single.fields if template.single else None


class Coalescer:
    def __init__(self, queue: Queue) -> None:
        self._queue, self._drafter = queue, Drafter(queue)
        self._waiting: dict[object, list[Member]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def enqueue_one(self, queue: Queue, params: NewJob) -> Plan[Document]:
        """Stands in for the operation's handler."""
        draft = template, _, payload = self._drafter.draft(params)
        if not template.single or len(payload) > _SMALL_BYTES:
            return (yield from enqueue_one(queue, params))
        loop, key = asyncio.get_running_loop(), (actor.get(), params.task_name)  # what an audit entry names
        if key not in self._waiting:
            self._waiting[key] = []
            self._tasks.add(task := loop.create_task(self._serve(key)))  # it inherits the actor
            task.add_done_callback(self._tasks.discard)
        self._waiting[key].append(member := Member(params, draft, loop.create_future()))
        return {"job": (yield member), "deduplicated": False}

    def _read(self, members: Sequence[Member]) -> Plan[dict[str, Document]]:
        ids = [member.draft[1] for member in members]
        return dict(zip(ids, (yield from _read_back(self._queue, ids, [one.job for one in members])), strict=True))

    def _enqueue(self, members: Sequence[Member]) -> Plan[Sequence[Document | Exception]]:
        verdicts = yield from self._queue.producer.write([member.draft for member in members])
        refusals = {index: verdict.error for index, verdict in verdicts.items() if verdict.error}
        accepted = [member for index, member in enumerate(members) if index not in refusals]
        # Jobs with the same options began alike, so the last of them can describe all while it is still untouched.
        last = {_options(member.draft[0]): member for member in accepted}
        jobs = yield from self._read(list(last.values()))
        for template, job_id, _ in (member.draft for member in accepted):
            sample = jobs[last[_options(template)].draft[1]]
            if sample.get("status") == "JOB_STATUS_PENDING" and "claim" not in sample:
                jobs[job_id] = sample | {"id": job_id}
        jobs |= yield from self._read([member for member in accepted if member.draft[1] not in jobs])
        return [refusals.get(index) or jobs[member.draft[1]] for index, member in enumerate(members)]

    async def _serve(self, key: object) -> None:
        waiting = self._waiting[key]
        while waiting:
            members = waiting[:_MOST]
            try:
                answers = await self._queue.core.transport.arun(self._enqueue(members))
            except Exception as error:
                # Those behind would each wait out a deadline of their own.
                answers = [error] * len(waiting if isinstance(error, RedisUnavailable) else members)
            for member, answer in zip(waiting, answers, strict=False):
                if member.answer.done():
                    continue
                if isinstance(answer, Exception):
                    member.answer.set_exception(answer)
                else:
                    member.answer.set_result(answer)
            del waiting[: len(answers)]
        del self._waiting[key]
