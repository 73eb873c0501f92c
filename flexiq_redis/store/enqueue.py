"""Turns calls and their options into enqueue requests."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from operator import itemgetter
from typing import Any

import orjson

from flexiq_redis.model import names
from flexiq_redis.model.errors import FlexiqError, InvalidRequest, PayloadTooLarge, error_for
from flexiq_redis.model.options import JobOptions, check_known
from flexiq_redis.model.units import instant_ms, to_ms
from flexiq_redis.store import audit, scripts
from flexiq_redis.store.plan import Durability, Fields, Plan, Request, call, given
from flexiq_redis.store.settings import pack_backoff

INLINE_BYTES = 65_536
"""A larger body gets a key of its own."""
MAX_JOBS = 1000
"""In one script, and so in one transaction."""
MAX_EDGES = 2000
MAX_PARENTS = 1000
_MAX_SCRIPT_BYTES = 1 << 20
_MAX_LABEL_BYTES = 65_536
_OPTIONS = frozenset(JobOptions.__annotations__)
_PLAIN_RUN = frozenset({"task", "queue", "priority"})
_PLAIN_EXTRAS = frozenset({"max_retries", "retry", "timeout", "result_ttl"})


@dataclass(slots=True, eq=False)
class Template:
    """Checked options, ready to send. Jobs that share one travel as one run."""

    run: Fields
    x: Fields = field(default_factory=dict)
    label: Fields = field(default_factory=dict)
    job_id: str | None = None
    fingerprinted: bool = False
    """Whether each job's unique key is still to be made from its call."""
    patience: float = 0
    durability: Durability | None = None
    check: Callable[..., object] | None = None
    """Takes a job's arguments, and raises TypeError if its task could not."""

    plain: bool = field(init=False)
    packed_label: bytes = field(init=False)
    packed_run: Fields = field(init=False)
    edges: int = field(init=False)
    single: Request | None = field(init=False)
    """The request for one such job, less its id and payload, if nothing comes before or after its script."""

    def __post_init__(self) -> None:
        self.packed_label = _pack_label(self.label) if self.label else b""
        x = {**self.x, "label": True} if self.label else self.x
        self.packed_run = {**self.run, "x": orjson.dumps(x).decode()} if x else self.run
        self.plain = self.run.keys() <= _PLAIN_RUN and x.keys() <= _PLAIN_EXTRAS and not self.fingerprinted
        self.edges = len(self.run.get("depends_on", ()))
        alone = self.plain and not self.patience and not self.durability
        self.single = (
            Request(scripts.load("enqueue"), _dumps({"runs": [self.packed_run], "plain": True})) if alone else None
        )

    def extend(self, run: Fields | None = None, x: Fields | None = None, **changes: Any) -> "Template":
        return replace(self, run=self.run | (run or {}), x=self.x | (x or {}), **changes)


Draft = tuple[Template, str, bytes]
"""A job on its way: its template, id and payload."""


def templates(drafts: Sequence[Draft]) -> set[Template]:
    return set(map(itemgetter(0), drafts))


def _dumps(value: object) -> bytes:
    """Copied, as orjson's own result keeps kilobytes allocated however short it is."""
    return bytes(memoryview(orjson.dumps(value)))


def _pack_label(label: Fields) -> bytes:
    try:
        data = _dumps(label)
    except TypeError as error:
        raise InvalidRequest(f"metadata, notes and headers must be text: {error}") from None
    if len(data) > _MAX_LABEL_BYTES:
        raise PayloadTooLarge(f"metadata and notes take {len(data)} bytes; the limit is {_MAX_LABEL_BYTES}")
    return data


def _metadata(value: object) -> str:
    if isinstance(value, str):
        return value
    try:
        if isinstance(value, Mapping):
            return orjson.dumps(dict(value)).decode()
    except TypeError as error:
        raise InvalidRequest(f"metadata must be JSON: {error}") from None
    raise InvalidRequest(f"metadata must be text or a dict, not {type(value).__name__}")


def _parents(value: Any) -> list[str]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise InvalidRequest(f"depends_on must be a list of jobs or ids, not {value!r:.80}")
    ids = list(dict.fromkeys(names.text_name(getattr(job, "id", job), "a dependency's id") for job in value))
    if len(ids) > MAX_PARENTS:
        raise InvalidRequest(f"a job may depend on {MAX_PARENTS} jobs, not {len(ids)}; use a chord for more")
    return ids


def _exclude(options: Fields, first: str, *others: str) -> None:
    for other in others:
        if first in options and other in options:
            raise InvalidRequest(f"{first} and {other} cannot be given together")


def template(task: str, job_options: Mapping[str, Any]) -> Template:
    check_known(job_options, _OPTIONS, "job option")
    options = given(**job_options)
    _exclude(options, "delay", "at")
    _exclude(options, "debounce", "delay", "at", "unique_for", "depends_on")
    _exclude(options, "concurrency_key", "batch_key")
    run: Fields = {"task": names.task_name(task)}
    x: Fields = {}
    label: Fields = {}
    for name, value in options.items():
        match name:
            case "queue":
                run[name] = names.queue_name(value)
            case "priority":
                run[name] = names.priority(value)
            case "delay":
                run[name] = to_ms(value, name)
            case "at":
                run[name] = instant_ms(value, name)
            case "expires" if isinstance(value, datetime):
                x["expires_at"] = instant_ms(value, name)
            case "expires" | "unique_for":
                run[name] = to_ms(value, name, minimum=1)
            case "max_retries":
                x[name] = names.max_retries(value)
            case "retry":
                x[name] = pack_backoff(value)
            case "timeout":
                x[name] = to_ms(value, name, minimum=1)
            case "result_ttl":
                x[name] = to_ms(value, name)
            case "job_id":
                run["chosen"] = bool(names.text_name(value, name))
            case "unique_key":
                x["unique"] = names.text_name(value, name)
            case "debounce":
                run["delay"], x[name] = to_ms(value, name, minimum=1), True
            case "depends_on" if parents := _parents(value):
                run[name] = parents
            case "concurrency_key":
                x["key"] = names.text_name(value, name)
            case "batch_key":
                x["group"] = names.text_name(value, name)
            case "metadata":
                label[name] = _metadata(value)
            case "notes" if not isinstance(value, str):
                raise InvalidRequest(f"notes must be text, not {type(value).__name__}")
            case "notes":
                label[name] = value
    durability = Durability(names.whole(options.get("replicas", 0), "replicas", 0, 100), bool(options.get("fsync")))
    return Template(
        run,
        x,
        label,
        job_id=options.get("job_id"),
        fingerprinted="unique" not in x and ("unique_for" in options or "debounce" in options),
        patience=to_ms(options.get("wait_for_room", 0), "wait_for_room") / 1000,
        durability=durability if durability != Durability() else None,
    )


def chunks(drafts: Iterable[Draft]) -> Iterator[list[Draft]]:
    """Splits jobs so that each script stays short."""
    chunk: list[Draft] = []
    size = work = 0
    for draft in drafts:
        chunk.append(draft)
        size += len(draft[2]) + len(draft[0].packed_label)
        work += 1 if draft[0].plain else 2 + draft[0].edges
        if work >= MAX_JOBS or size >= _MAX_SCRIPT_BYTES:
            yield chunk
            chunk, size, work = [], 0, 0
    if chunk:
        yield chunk


@dataclass(frozen=True, slots=True)
class Verdict:
    """For a job that was not simply created: the job that stands for it, or why it was refused."""

    existing: str | None = None
    error: FlexiqError | None = None
    retry_after: float | None = None


def pack(drafts: Sequence[Draft]) -> tuple[list[Fields], list[bytes | str], list[tuple[str, bytes]]]:
    """The runs, bodies and blobs that `submit.lua` takes."""
    runs: list[Fields] = []
    bodies: list[bytes | str] = []
    blobs: list[tuple[str, bytes]] = []
    last, room = None, 2 * _MAX_SCRIPT_BYTES
    if len(shapes := templates(drafts)) == 1 and not (shape := shapes.pop()).label:
        # Many like jobs, the usual bulk enqueue, need no look at each.
        _, ids, payloads = zip(*drafts, strict=True)
        sizes = list(map(len, payloads))
        if max(sizes) <= INLINE_BYTES and sum(sizes) <= room:
            bodies = [b""] * (2 * len(drafts))
            bodies[::2], bodies[1::2] = ids, payloads
            return [{**shape.packed_run, "count": len(drafts)}], bodies, blobs
    for shape, job_id, payload in drafts:
        if len(payload) > min(INLINE_BYTES, room):
            blobs.append((os.urandom(16).hex(), payload))
            shape, payload = shape.extend({"size": len(payload)}, {"payload_blob": blobs[-1][0]}), b""
        room -= len(payload)
        if shape is not last:
            last, run = shape, {**shape.packed_run, "count": 0}
            runs.append(run)
        run["count"] += 1
        bodies += (job_id, payload, shape.packed_label) if shape.label else (job_id, payload)
    return runs, bodies, blobs


def _strongest(drafts: Sequence[Draft]) -> Durability | None:
    asked = {shape.durability for shape in templates(drafts) if shape.durability}
    return Durability(max(d.replicas for d in asked), any(d.fsync for d in asked)) if asked else None


def send(
    drafts: Sequence[Draft],
    defaults: Mapping[str, Fields | None],
    *,
    atomic: bool = False,
    patient: bool = False,
) -> Plan[dict[int, Verdict]]:
    """One script. It registers the `defaults` of tasks that have none yet.

    With `atomic` a refusal raises, and nothing is written.
    """
    if atomic and sum(draft[0].edges for draft in drafts) > MAX_EDGES:
        raise InvalidRequest(f"a transaction may hold {MAX_EDGES} dependencies; split it")
    runs, bodies, blobs = pack(drafts)
    fields = given(
        runs=runs,
        plain=(len(runs) == 1 and drafts[0][0].plain and not blobs and not defaults) or None,
        defaults=defaults or None,
        atomic=atomic or None,
        patient=patient or None,
        audit=audit.entry_if_named("enqueue", f"task:{runs[0]['task']}"),
    )
    request = Request(scripts.load("enqueue"), orjson.dumps(fields), bodies, blobs, durability=_strongest(drafts))
    return verdicts((yield request))


def verdicts(reply: bytes) -> dict[int, Verdict]:
    return {
        int(index): Verdict(said["existing"])
        if "existing" in said
        else Verdict(error=error_for(said["reason"], said["message"]), retry_after=said.get("wait", 0) / 1000 or None)
        for index, said in orjson.loads(reply).items()
        if not said.get("drop")
    }


def link(job_id: str, parents: Sequence[str]) -> Plan[None]:
    yield from call("link", id=job_id, parents=parents)


def open_gate(job_id: str) -> Plan[None]:
    yield from call("link", open=job_id)
