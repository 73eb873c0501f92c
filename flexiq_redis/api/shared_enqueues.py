"""Plain jobs that one token sends while Redis is busy with its last ones go together."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from itertools import islice

from flexiq_redis.api.answers import Enqueued, Job
from flexiq_redis.api.enqueue import Drafter, NewJob, enqueue_one, read_back
from flexiq_redis.client.coalescer import Coalescer
from flexiq_redis.model.errors import FlexiqError
from flexiq_redis.model.job import JobStatus
from flexiq_redis.queue import Queue
from flexiq_redis.store.audit import Actor, acting_as, actor
from flexiq_redis.store.enqueue import Draft
from flexiq_redis.store.plan import Plan
from flexiq_redis.store.templates import Template

_MOST = 100
_SMALL_BYTES = 8192
_TIES = frozenset({"group", "expires_at"})


@dataclass(slots=True)
class Member:
    """A step: waits for the job to be enqueued, or refused."""

    coalescer: "Coalescer[Member, Job | FlexiqError]"
    who: Actor
    job: NewJob
    draft: Draft

    def arun(self) -> Awaitable[Job | FlexiqError]:
        # An audit entry names one token and one task.
        return self.coalescer.submit(self, (self.who.token_id, self.job.task_name))


def _is_plain(template: Template) -> bool:
    """Whether it is neither waited for nor tied to other jobs, and so is like every job with its options."""
    tied = template.bodies or template.run.keys() - {"task", "queue", "priority"} or template.extras.keys() & _TIES
    return template.sending.at_once and not tied


class SharedEnqueues:
    def __init__(self, queue: Queue) -> None:
        self._queue, self._drafter = queue, Drafter(queue)
        self._coalescer = Coalescer(lambda members: list(islice(members, _MOST)), self._send)

    def enqueue_one(self, queue: Queue, params: NewJob) -> Plan[Enqueued]:
        """Stands in for the operation's handler, on an event loop."""
        draft = template, _, payload = self._drafter.draft(params)
        if not _is_plain(template) or len(payload) > _SMALL_BYTES or (who := actor.get()) is None:
            return (yield from enqueue_one(queue, params))
        job = yield Member(self._coalescer, who, params, draft)
        if isinstance(job, FlexiqError):
            raise job
        return Enqueued(job=job, deduplicated=False)

    async def _send(self, members: Sequence[Member]) -> Sequence[Job | FlexiqError]:
        with acting_as(members[0].who):
            return await self._queue.core.transport.arun(self._enqueue(members))

    def _read(self, members: Sequence[Member]) -> Plan[dict[str, Job]]:
        jobs = yield from read_back(self._queue, [one.draft[1] for one in members], [one.job for one in members])
        return {job.id: job for job in jobs}

    def _enqueue(self, members: Sequence[Member]) -> Plan[Sequence[Job | FlexiqError]]:
        verdicts = yield from self._queue.producer.write([member.draft for member in members])
        refusals = {index: verdict.error for index, verdict in verdicts.items() if verdict.error}
        accepted = [member for index, member in enumerate(members) if index not in refusals]
        # Jobs with the same options began alike, so the last of them can describe all while it is still untouched.
        alike: dict[bytes, list[Member]] = {}
        for member in accepted:
            alike.setdefault(member.draft[0].packed.single.fields, []).append(member)
        jobs = yield from self._read([group[-1] for group in alike.values()])
        for *others, last in alike.values():
            if (sample := jobs[last.draft[1]]).status is JobStatus.PENDING and sample.claim is None:
                jobs |= {one.draft[1]: sample.but(id=one.draft[1]) for one in others}
        if unread := [member for member in accepted if member.draft[1] not in jobs]:
            jobs |= yield from self._read(unread)
        return [refusals.get(index) or jobs[member.draft[1]] for index, member in enumerate(members)]
