"""The jobs of a test that has no server. Time does not pass here: whatever is due later is due now."""

import heapq
import time
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field

import orjson

from flexiq_redis.client.current import RunningJob
from flexiq_redis.client.queue import AnyTask
from flexiq_redis.model.errors import DuplicateJob, FlexiqError, JobNotFound
from flexiq_redis.store.claims import Report
from flexiq_redis.store.enqueue import Draft, Template, Verdict
from flexiq_redis.store.plan import Fields

LEASE = "inline/0"
_BATCH_SIZE = 100
_DEFAULTS: Fields = {"queue": "default", "priority": 0, "max_retries": 5, "timeout": 300_000}


def now() -> int:
    return time.time_ns() // 1_000_000


@dataclass(slots=True, eq=False)
class Record:
    id: str
    template: Template
    payload: bytes
    task: AnyTask | None
    options: Fields
    """The job's own, over its task's, over the defaults."""
    created: int = field(default_factory=now)
    state: str = "blocked"
    parents: list["Record"] = field(default_factory=list)
    dependents: list["Record"] = field(default_factory=list)
    awaited: int = 0
    retries: int = 0
    claim: int = 0
    started: int = 0
    finished: int = 0
    extras: Fields = field(default_factory=dict)
    result: bytes = b""
    history: list[bytes] = field(default_factory=list)
    held: RunningJob | None = None
    noticed: bool = False
    """Whether the test has read how it ended."""

    @property
    def ended(self) -> bool:
        return self.state in ("complete", "dead", "cancelled")

    @property
    def unique(self) -> tuple[str, str] | None:
        return (self.options["queue"], self.options["unique"]) if "unique" in self.options else None

    @property
    def holds_unique(self) -> bool:
        if "debounce" in self.options:
            return not self.claim and not self.ended
        return not self.ended or (self.state == "complete" and "unique_for" in self.options)

    @property
    def batch(self) -> tuple[object, ...]:
        return self.task, *map(self.options.get, ("queue", "group", "key"))


class Memory:
    """Not thread-safe: its user holds a lock."""

    def __init__(self, tasks: Mapping[str, AnyTask]) -> None:
        self.records: dict[str, Record] = {}
        self._tasks = tasks
        self._unique: dict[tuple[str, str], Record] = {}
        self._ready: list[tuple[int, int, Record]] = []
        self._turn = 0

    def submit(self, drafts: Sequence[Draft], *, atomic: bool) -> dict[int, Verdict]:
        """Decides about all the jobs, and only then stores any."""
        new: dict[str, Record] = {}
        known, holders = ChainMap(new, self.records), ChainMap({}, self._unique)
        verdicts: dict[int, Verdict] = {}
        debounced: list[tuple[Record, Record]] = []
        for index, (template, job_id, payload) in enumerate(drafts):
            task = self._tasks.get(template.run["task"])
            options = _DEFAULTS | (task.defaults if task else {}) | template.run | template.x
            record = Record(job_id, template, payload, task, options)
            try:
                existing = self._judge(record, known, holders, atomic)
            except FlexiqError as error:
                if atomic:
                    raise
                verdicts[index] = Verdict(error=error)
                continue
            if existing is None:
                new[job_id] = record
                continue
            verdicts[index] = Verdict(existing.id)
            if "debounce" in options and existing.id != job_id:
                debounced.append((existing, record))
        self._unique.update(holders.maps[0])
        self.records.update(new)
        for existing, newer in debounced:
            existing.template, existing.payload = newer.template, newer.payload
        for record in new.values():
            record.awaited = 1 + record.options.get("waiting", 0)
            self.link(record, record.options.get("depends_on", ()))
            self.unblock(record)
        return verdicts

    def _judge(
        self,
        record: Record,
        known: Mapping[str, Record],
        holders: MutableMapping[tuple[str, str], Record],
        atomic: bool,
    ) -> Record | None:
        """The job that already stands for this one, if there is one."""
        if record.id in known:
            return known[record.id]
        parents = record.options.get("depends_on", ())
        if missing := [parent for parent in parents if parent not in known]:
            raise JobNotFound(f"dependency not found: {missing[0]}")
        if parents and "follow" in record.options:
            record.options["queue"] = known[parents[0]].options["queue"]
        if (unique := record.unique) is None:
            return None
        if (holder := holders.get(unique)) is None or not holder.holds_unique:
            holders[unique] = record
            return None
        if atomic:
            raise DuplicateJob(f"unique key {unique[1]!r} is held by job {holder.id} (nothing was enqueued)")
        return holder

    def link(self, record: Record, parent_ids: Sequence[str]) -> None:
        for parent in map(self.records.__getitem__, parent_ids):
            record.parents.append(parent)
            if not parent.ended:
                parent.dependents.append(record)
                record.awaited += 1
            elif parent.state != "complete":
                self._doom(record, parent)

    def unblock(self, record: Record) -> None:
        record.awaited -= 1
        if record.awaited or record.ended:
            return
        if "waiting" in record.options:  # a gate, which runs no task
            return self.end(record, "complete")
        delayed = record.options.get("delay") or record.options.get("at", 0) > record.created
        batched = record.task and record.task.is_batch
        self._line_up(record, "scheduled" if delayed else "aggregating" if batched else "ready")

    def _line_up(self, record: Record, state: str) -> None:
        record.state = state
        self._turn += 1
        if record.task:  # a job that no worker knows waits
            heapq.heappush(self._ready, (-record.options["priority"], self._turn, record))

    def claim(self) -> list[Record]:
        """The next job, or the members of the next batch, now running."""
        while self._ready and self._ready[0][2].ended:
            heapq.heappop(self._ready)
        if not self._ready:
            return []
        claimed = [first := heapq.heappop(self._ready)[2]]
        if first.task and first.task.is_batch:
            size = (first.options.get("batch") or {}).get("max_size", _BATCH_SIZE)
            claimed += [r for _, _, r in sorted(self._ready) if r.batch == first.batch and not r.ended][: size - 1]
            self._ready = sorted(entry for entry in self._ready if entry[2] not in claimed)
        for record in claimed:
            self._turn += 1
            record.state, record.started, record.claim = "running", now(), self._turn
        return claimed

    def settle(self, record: Record, report: Report | None) -> None:
        fields, body = report or ({"kind": "complete"}, b"")
        if fields["kind"] == "complete":
            record.result = body
            record.extras.pop("error", None)
            return self.end(record, "complete")
        record.extras["error"] = error = fields.get("error", "its payload could not be read")
        if "cancel" in record.extras:
            return self.end(record, "cancelled")
        entry = {"at": now(), "attempt": record.retries, "lease": LEASE, "error": error}
        record.history.append(orjson.dumps(entry) + b"\n" + body)
        if fields.get("fatal") or record.retries >= record.options["max_retries"]:
            return self.end(record, "dead")
        record.retries += 1
        self._line_up(record, "retry")

    def end(self, record: Record, state: str) -> None:
        record.state, record.finished = state, now()
        for dependent in record.dependents:
            if state == "complete":
                self.unblock(dependent)
            else:
                self._doom(dependent, record)

    def _doom(self, record: Record, parent: Record) -> None:
        """Cancels a job and all that wait for it. A loop, as a chain may be longer than the stack is deep."""
        root = self.records[parent.extras.get("cause", parent.id)]
        doomed = [record]
        while doomed:
            if not (record := doomed.pop()).ended:
                record.state, record.finished = "cancelled", now()
                record.extras |= {"cause": root.id, "error": f"dependency {root.id} is {root.state}"}
                doomed += record.dependents
