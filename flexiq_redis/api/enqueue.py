"""Enqueueing: one job, many, or a transaction."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Annotated, Any

from flexiq_redis.api.authorization import Place, Touches
from flexiq_redis.api.documents import job_document
from flexiq_redis.api.registry import Scope, operation
from flexiq_redis.api.wire import Document, document, error_document
from flexiq_redis.client.queue import Queue
from flexiq_redis.model.codec import Codec, is_sealed
from flexiq_redis.model.errors import (
    FlexiqError,
    InvalidRequest,
    NotDurable,
    PayloadTooLarge,
    RedisUnavailable,
    UndecodablePayload,
)
from flexiq_redis.model.ids import new_id
from flexiq_redis.model.keyring import missing_key
from flexiq_redis.model.options import Backoff, Strategy
from flexiq_redis.store import views
from flexiq_redis.store.enqueue import MAX_JOBS, Draft, Template, Verdict, chunks
from flexiq_redis.store.jobs import ping
from flexiq_redis.store.plan import Plan, call, given

MAX_MANY = 10_000
_ENVELOPE_BYTES = 64
_READ_STEP = 100


def backoff(strategy: Strategy | None, base: timedelta | None, cap: timedelta | None) -> Backoff | None:
    parts = given(strategy=strategy, base=base, cap=cap)
    return Backoff(**parts) if parts else None


@dataclass(frozen=True, slots=True, kw_only=True)
class NewJob:
    task_name: str
    args: list[Any] | None = None
    kwargs: dict[str, Any] | None = None
    payload: Annotated[bytes | None, "The call, already encoded and perhaps sealed, in place of args and kwargs"] = None
    id: Annotated[str | None, "While a job has this id, enqueueing it again does nothing"] = None
    queue: str | None = None
    priority: Annotated[int | None, "Higher runs first"] = None
    delay: timedelta | None = None
    at: datetime | None = None
    max_retries: int | None = None
    retry_strategy: Strategy | None = None
    retry_base: timedelta | None = None
    retry_max: timedelta | None = None
    timeout: timedelta | None = None
    expires_in: timedelta | None = None
    expires_at: datetime | None = None
    result_ttl: timedelta | None = None
    unique_key: str | None = None
    unique_for: Annotated[timedelta | None, "Keyed by task and arguments, unless uniqueKey is given"] = None
    debounce: timedelta | None = None
    depends_on: tuple[str, ...] = ()
    concurrency_key: str | None = None
    batch_key: str | None = None
    metadata: Annotated[str | None, "Opaque text, carried byte for byte"] = None
    notes: str | None = None
    wait_for_room: Annotated[timedelta | None, "How long to keep trying when over a quota"] = None
    replicas: Annotated[int | None, "Answer only once this many replicas have the job"] = None
    fsync: Annotated[bool | None, "Answer only once the job is on disk"] = None

    def options(self) -> dict[str, Any]:
        if self.expires_in is not None and self.expires_at is not None:
            raise InvalidRequest("an expiry is either a duration or a time; give one of them")
        return given(
            **{name: getattr(self, name) for name in _SAME_NAME},
            job_id=self.id,
            retry=backoff(self.retry_strategy, self.retry_base, self.retry_max),
            expires=self.expires_at or self.expires_in,
            depends_on=self.depends_on or None,
        )

    def touches(self) -> Touches:
        return _touches([self])


_SAME_NAME = (
    *("queue", "priority", "delay", "at", "max_retries", "timeout", "result_ttl", "unique_key", "unique_for"),
    *("debounce", "concurrency_key", "batch_key", "metadata", "notes", "wait_for_room", "replicas", "fsync"),
)
_all_but_the_call = attrgetter(*(f.name for f in fields(NewJob) if f.name not in ("args", "kwargs", "payload")))


@dataclass(frozen=True, slots=True, kw_only=True)
class NewJobs:
    jobs: tuple[NewJob, ...]

    def touches(self) -> Touches:
        return _touches(self.jobs)


def _touches(jobs: Sequence[NewJob]) -> Touches:
    chosen = {job.id: None for job in jobs if job.id is not None}
    return Touches(
        new=tuple(Place(*pair) for pair in dict.fromkeys((job.queue, job.task_name) for job in jobs)),
        jobs=tuple(parent for job in jobs for parent in job.depends_on if parent not in chosen),
        chosen_ids=tuple(chosen),
    )


def accept_encoded(codec: Codec, data: bytes, *, is_call: bool) -> bytes:
    """Checks bytes that the caller encoded, as far as can be done without their key."""
    what = "payload" if is_call else "result"
    if len(data) > codec.max_bytes + _ENVELOPE_BYTES:
        raise PayloadTooLarge(f"the {what} takes {len(data):,} bytes, above the limit of {codec.max_bytes:,}")
    try:
        if is_sealed(data):
            missing_key(data)  # which reads the envelope's header
            return data
        (codec.readable_call if is_call else codec.readable_value)(data)
    except UndecodablePayload as error:
        raise InvalidRequest(f"the encoded {what} cannot be used: {error}") from None
    return data and codec.seal(data)


class Drafter:
    """Checks and encodes jobs. Neighbours with the same options share a template, and so travel as one run."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._last: tuple[object, Template] | None = None

    def draft(self, job: NewJob) -> Draft:
        producer, options = self._queue.producer, _all_but_the_call(job)
        if self._last is None or self._last[0] != options:
            self._last = options, producer.prepare(job.task_name, job.options())[1]
        template = self._last[1]
        if job.payload is None:
            return producer.draft(template, job.args or (), job.kwargs)
        if job.args is not None or job.kwargs is not None:
            raise InvalidRequest("give either payload, or args and kwargs")
        if template.fingerprinted:
            raise InvalidRequest("with an encoded payload, uniqueFor and debounce need a uniqueKey")
        return template, template.job_id or new_id(), accept_encoded(self._queue.codec, job.payload, is_call=True)

    def drafts(self, jobs: Iterable[NewJob]) -> Iterator[Draft]:
        for number, job in enumerate(jobs, 1):
            try:
                yield self.draft(job)
            except InvalidRequest as error:
                raise type(error)(f"entry {number}: {error}") from None


def _outcomes(drafts: Sequence[Draft], verdicts: dict[int, Verdict]) -> list[Document]:
    outcomes: list[Document] = [{"id": draft[1]} for draft in drafts]
    for index, verdict in verdicts.items():
        if verdict.error:
            outcomes[index] = {"error": error_document(verdict.error)}
        else:
            outcomes[index] = {"id": verdict.existing, "deduplicated": True}
    return outcomes


def _read_back(queue: Queue, ids: Sequence[str], jobs: Sequence[NewJob]) -> Plan[list[Document]]:
    """The jobs are enqueued whether or not they can be read, and an error here would have them sent again."""
    found: dict[str, Document] = {}
    with suppress(RedisUnavailable):
        for first in range(0, len(ids), _READ_STEP):
            reply, bodies = yield from call("read_jobs", ids=ids[first : first + _READ_STEP], served=True)
            found |= {
                view["id"]: job_document(queue, views.decode(view, bodies, queue.codec)) for view in reply["jobs"]
            }
    return [
        found.get(job_id) or document(id=job_id, namespace=queue.namespace, queue=job.queue, task_name=job.task_name)
        for job_id, job in zip(ids, jobs, strict=True)
    ]


@operation("enqueue.one", "POST", "/v1/jobs", Scope.PRODUCE)
def enqueue_one(queue: Queue, params: NewJob) -> Plan[Document]:
    """Enqueue a job. If its id or unique key is taken, the answer is the job that holds it."""
    handle = yield from queue.producer.write_one(Drafter(queue).draft(params))
    (job,) = yield from _read_back(queue, [handle.id], [params])
    return document(job=job, deduplicated=handle.deduplicated)


@operation("enqueue.transaction", "POST", "/v1/jobs:transaction", Scope.PRODUCE)
def enqueue_transaction(queue: Queue, params: NewJobs) -> Plan[Document]:
    """Enqueue up to 1,000 jobs, all or none."""
    if not 0 < len(params.jobs) <= MAX_JOBS:
        raise InvalidRequest(f"a transaction holds 1 to {MAX_JOBS} jobs, not {len(params.jobs)}")
    for number, job in enumerate(params.jobs, 1):
        if job.debounce is not None or job.wait_for_room is not None:
            raise InvalidRequest(f"entry {number}: a transaction can neither debounce nor wait for room")
    drafts = list(Drafter(queue).drafts(params.jobs))
    stored_already = yield from queue.producer.write(drafts, atomic=True)
    jobs = yield from _read_back(queue, [draft[1] for draft in drafts], params.jobs)
    return {"jobs": [job | {"deduplicated": index in stored_already} for index, job in enumerate(jobs)]}


@operation("enqueue.many", "POST", "/v1/jobs:batch", Scope.PRODUCE)
def enqueue_many(queue: Queue, params: NewJobs) -> Plan[Document]:
    """Enqueue up to 10,000 jobs, in order. A malformed one leaves nothing written.

    It stops soon after a refusal, so jobs beyond the last outcome were not tried. An outcome with both
    an id and an error is a job that Redis may have: its answer was lost, or it was not confirmed as durable.
    With no jobs, it checks that Redis answers.
    """
    if len(params.jobs) > MAX_MANY:
        raise InvalidRequest(f"one request may hold {MAX_MANY} jobs, not {len(params.jobs)}")
    if not params.jobs:
        yield from ping()
    outcomes: list[Document] = []
    for chunk in chunks(list(Drafter(queue).drafts(params.jobs))):
        try:
            verdicts = yield from queue.producer.write_patiently(chunk)
        except FlexiqError as error:
            # While it waits for room, part of the chunk has been written already.
            unsure = isinstance(error, RedisUnavailable | NotDurable) or any(draft[0].patience for draft in chunk)
            said = error_document(error)
            return {"outcomes": outcomes + [document(id=d[1] if unsure else None, error=said) for d in chunk]}
        outcomes += _outcomes(chunk, verdicts)
        if any(verdict.error for verdict in verdicts.values()):
            break
    return {"outcomes": outcomes}
