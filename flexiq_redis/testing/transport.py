"""Stands in for the connection to Redis: answers what a job's handle asks, and refuses the rest."""

from collections.abc import Callable
from threading import RLock
from typing import Any, NoReturn

import orjson

from flexiq_redis.model.errors import FlexiqError
from flexiq_redis.store import scripts
from flexiq_redis.store.keyspace import Keyspace
from flexiq_redis.store.plan import Fields, Request
from flexiq_redis.testing.memory import LEASE, Memory, Record
from flexiq_redis.transport.runner import Transport

Reply = tuple[Fields, list[bytes]]


class NeedsServer(FlexiqError):
    """The call needs Redis, and the queue is in `testing.inline` or `testing.record`."""

    reason = "NEEDS_SERVER"
    kind = "FailedPrecondition"


def refuse() -> NoReturn:
    raise NeedsServer(
        "this call needs Redis, but the queue is in testing.inline() or testing.record(), which only enqueue, "
        "run, read and cancel jobs; use testing.live() or the flexiq_live fixture for a real server"
    )


def _view(record: Record, bodies: list[bytes], asked: Fields) -> Fields:
    def add(body: bytes) -> int:
        bodies.append(body)
        return len(bodies) - 1

    options = record.options
    shown = ("queue", "task", "priority", "max_retries", "timeout", "result_ttl")
    view = {name: options[name] for name in shown if name in options}
    view |= {name: getattr(record, name) for name in ("id", "state", "retries", "created", "started", "finished")}
    extras = record.template.extras | record.extras | ({"depends": True} if record.parents else {})
    if "expires" in options:
        extras.setdefault("expires_at", record.created + options["expires"])
    if "batch" in options and "key" not in extras:
        extras.setdefault("group", "")
    view |= {
        "due": options.get("at", record.created + options.get("delay", 0)),
        "claim": record.claim,
        "lease": LEASE if record.claim else "",
        "served": record.task is not None,
        "extras": extras,
        "history": [add(entry) for entry in record.history if asked.get("history")],
    }
    if record.template.label:
        view["label"] = add(record.template.packed_label)
    if asked.get("payload"):
        view["payload"] = add(record.payload)
    if asked.get("result") and record.result:
        view["result"] = add(record.result)
    return view


class MemoryTransport(Transport):
    """It has no target, so it cannot connect."""

    def __init__(self, namespace: str, memory: Memory) -> None:
        self.namespace = namespace
        self.keys = Keyspace(namespace, 0)
        self.lock = RLock()
        self._memory = memory
        self._answers: list[tuple[str, Callable[[Fields], Reply]]] = [
            ("read_jobs", self._read),
            ("watch", self._read),
            ("read_inputs", self._inputs),
            ("progress", self._progress),
            ("link", self._link),
            ("operate", self._operate),
        ]

    def __getattr__(self, name: str) -> Any:
        """What `Transport` sets up is only of use for connecting."""
        if name.startswith("__"):
            raise AttributeError(name)
        refuse()

    def close(self) -> None:
        pass

    def perform(self, step: Any) -> Any:
        for name, answer in self._answers if isinstance(step, Request) else ():
            if step.script == scripts.load(name):
                with self.lock:
                    reply, bodies = answer(orjson.loads(step.fields))
                return [orjson.dumps(reply), bodies]
        refuse()

    async def aperform(self, step: Any) -> Any:
        return self.perform(step)

    def _read(self, asked: Fields) -> Reply:
        bodies: list[bytes] = []
        found = [record for job_id in asked["ids"] if (record := self._memory.records.get(job_id))]
        for record in found:
            record.noticed = record.ended
        return {"jobs": [_view(record, bodies, asked) for record in found], "now": 0}, bodies

    def _inputs(self, asked: Fields) -> Reply:
        bodies: list[bytes] = []
        parents = self._memory.records[asked["seq"]].parents
        return {"jobs": [_view(parent, bodies, {"result": True}) for parent in parents], "total": len(parents)}, bodies

    def _progress(self, asked: Fields) -> Reply:
        percent = asked["percent"]  # Lua has one kind of number, and writes 40.0 as 40
        self._memory.records[asked["seq"]].extras["progress"] = percent if percent % 1 else int(percent)
        return {}, []

    def _link(self, asked: Fields) -> Reply:
        if "open" in asked:
            self._memory.unblock(self._memory.records[asked["open"]])
        else:
            self._memory.link(self._memory.records[asked["id"]], asked["parents"])
        return {}, []

    def _operate(self, asked: Fields) -> Reply:
        if asked["action"] != "cancel":
            refuse()
        return {"jobs": [self._cancel(job_id) for job_id in asked["ids"]], "more": False}, []

    def _cancel(self, job_id: str) -> Fields:
        if (record := self._memory.records.get(job_id)) is None:
            return {"reason": "JOB_NOT_FOUND", "message": f"job not found: {job_id}"}
        if record.state == "running":
            record.extras["cancel"] = True
            if record.held:
                record.held.cancelled = True
        elif not record.ended:
            self._memory.end(record, "cancelled", "cancelled on request")
        view = _view(record, [], {})
        view.pop("label", None)
        return view
