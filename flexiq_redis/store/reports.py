"""Counts, activity and workers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any

import orjson

from flexiq_redis.model.reports import BUCKET_BOUNDS, Activity, Counts, KeyCounts, WorkerInfo
from flexiq_redis.model.units import from_ms
from flexiq_redis.store import audit
from flexiq_redis.store.plan import Fields, Plan, call

_COLUMNS = {"retry": "failed", "complete": "completed"}
_MINUTE_MS = 60_000


def counts() -> Plan[tuple[list[Counts], dict[str, bool]]]:
    """A row for each task of each queue, and whether each queue is paused."""
    found: dict[tuple[str, str, str], Fields] = {}
    queues: dict[str, bool] = {}
    cursor = "0"
    while True:
        reply, _ = yield from call("read_counts", cursor=cursor)
        queues.update(reply.get("queues", {}))
        found.update(((row["queue"], row["task"], row["state"]), row) for row in reply["counts"])
        if (cursor := reply["cursor"]) == "0":
            break
    lines: defaultdict[tuple[str, str], Fields] = defaultdict(dict)
    for (queue, task, state), row in sorted(found.items()):
        line = lines[queue, task]
        line["throttled" if row.get("throttled") else _COLUMNS.get(state, state)] = row["count"]
        line["paused"] = row.get("paused", False)
        if row.get("served") is False:
            line["unserved"] = line.get("unserved", 0) + row["count"]
        if "age" in row:
            line["oldest_ready"] = timedelta(milliseconds=row["age"])
    rows = [Counts(queue=queue, task=task, **line) for (queue, task), line in lines.items()]
    return rows, dict(sorted(queues.items()))


def keys(queue: str | None, limit: int) -> Plan[list[KeyCounts]]:
    reply, _ = yield from call("read_keys", queue=queue, limit=limit)
    rows = [KeyCounts(row["queue"], row["key"], row["pending"], row["running"], row["retry"]) for row in reply["keys"]]
    return sorted(rows, key=lambda row: (-row.pending, row.queue, row.key))[:limit]


def _activity(hashes: Iterable[Mapping[str, str]], **span: Any) -> list[Activity]:
    queues: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for values in hashes:
        for field, value in values.items():
            queue, _, name = field.partition("\t")
            queues[queue][name] += int(value)
    buckets = range(0 if span else len(BUCKET_BOUNDS))
    return [
        Activity(
            queue=queue,
            completed=tally["complete"],
            retried=tally["retry"],
            dead=tally["dead"],
            cancelled=tally["cancelled"],
            attempts=tally["attempts"],
            wait_seconds=tally["wait_ms"] / 1000,
            run_seconds=tally["run_ms"] / 1000,
            wait_buckets=tuple(tally[f"wait:{n}"] for n in buckets),
            run_buckets=tuple(tally[f"run:{n}"] for n in buckets),
            **span,
        )
        for queue, tally in sorted(queues.items())
    ]


def totals() -> Plan[list[Activity]]:
    reply, _ = yield from call("read_metrics")
    return _activity(reply["hashes"])


def activity(window_ms: int, *, by_minute: bool) -> Plan[list[Activity]]:
    """The window reaches back to the start of the minute that it begins in."""
    hashes: list[Mapping[str, str]] = []
    wanted, now = window_ms // _MINUTE_MS + 2, 0
    while len(hashes) < wanted:
        newest = now // _MINUTE_MS - len(hashes) if now else None
        reply, _ = yield from call("read_metrics", newest=newest, minutes=min(60, wanted - len(hashes)))
        now = now or reply["now"]
        hashes += reply["hashes"]
    starts = range(now - now % _MINUTE_MS, now - window_ms - _MINUTE_MS, -_MINUTE_MS)
    if not by_minute:
        return _activity(hashes[: len(starts)], since=from_ms(starts[-1]), until=from_ms(now))
    return [
        row
        for start, values in reversed(list(zip(starts, hashes, strict=False)))
        for row in _activity([values], since=from_ms(start), until=from_ms(min(now, start + _MINUTE_MS)))
    ]


def workers() -> Plan[list[WorkerInfo]]:
    reply, _ = yield from call("read_workers")
    found = []
    for row in reply["workers"]:
        info = orjson.loads(row["info"])
        found.append(
            WorkerInfo(
                id=row["id"],
                host=info["host"],
                pid=info["pid"],
                version=info["version"],
                queues=info["queues"],
                tasks=None if info["tasks"] is None else tuple(info["tasks"]),
                concurrency=info["concurrency"],
                processes=info["processes"],
                running=row["running"],
                draining=row["draining"] or info["stopping"],
                stalled=info.get("stalled", False),
                started_at=from_ms(info["started"]),
                seen_at=from_ms(row["seen"]),
            )
        )
    # A worker knows only that it is not taking jobs, not whether there are any.
    rows = (yield from counts())[0] if any(worker.stalled for worker in found) else []
    found = [replace(worker, stalled=_could_start(worker, rows)) if worker.stalled else worker for worker in found]
    return sorted(found, key=lambda worker: worker.id)


def _could_start(worker: WorkerInfo, rows: Iterable[Counts]) -> bool:
    return worker.running < worker.concurrency * worker.processes and any(
        row.ready and row.queue in worker.queues and (worker.tasks is None or row.task in worker.tasks) for row in rows
    )


def drain(worker: str) -> Plan[None]:
    yield from call("drain", worker=worker, audit=audit.entry("drain", f"worker:{worker}"))
