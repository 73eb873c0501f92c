"""JSON Schemas of the answers. A field that has no value is absent, never null."""

from collections.abc import Iterable

from flexiq_redis.api.documents import status_name, waiting_name
from flexiq_redis.api.wire import Document
from flexiq_redis.model.job import EventType, JobStatus, Waiting
from flexiq_redis.model.tokens import TokenStatus
from flexiq_redis.model.workflow import RunStatus

_TEXT = {"type": "string"}
_WHOLE = {"type": "integer"}
_FLAG = {"type": "boolean"}
_COUNT = {"type": "string", "format": "int64"}
_INSTANT = {"type": "string", "format": "date-time"}
_DURATION = {"type": "string", "examples": ["300s"]}
_BYTES = {"type": "string", "contentEncoding": "base64"}
_OBJECT = {"type": "object"}
_ANY: Document = {}


def ref(name: str) -> Document:
    return {"$ref": f"#/components/schemas/{name}"}


def _each(item: Document) -> Document:
    return {"type": "array", "items": item}


def _enum(names: Iterable[str | None]) -> Document:
    return {"type": "string", "enum": list(names)}


def _object(*groups: tuple[str, Document]) -> Document:
    """Each group is some names and their type. A name that ends in `?` may be absent."""
    fields = {name: shape for names, shape in groups for name in names.split()}
    return {
        "type": "object",
        "properties": {name.removesuffix("?"): shape for name, shape in fields.items()},
        "required": [name for name in fields if not name.endswith("?")],
    }


_STATUS, _WAITING = _enum(map(status_name, JobStatus)), _enum(map(waiting_name, Waiting))
_CALL = ("payload?", _BYTES), ("args?", _each(_ANY)), ("kwargs?", _OBJECT)
_WEIGHTS = "weights", _OBJECT | {"additionalProperties": _WHOLE}

SCHEMAS = {
    "Error": _object(("code reason message", _TEXT), ("metadata?", _object(("scope?", _TEXT)))),
    "Job": _object(
        ("id namespace queue? taskName?", _TEXT),
        ("status?", _STATUS),
        ("waiting?", _WAITING),
        ("priority? retryCount? maxRetries? claim? lostCount? replayCount? batch?", _WHOLE),
        ("progress?", {"type": "number"}),
        ("timeout? resultTtl?", _DURATION),
        ("createdAt? scheduledAt? startedAt? completedAt? expiresAt?", _INSTANT),
        ("cancelRequested? hasDeps? served? deduplicated?", _FLAG),
        ("worker? error? cause? uniqueKey? concurrencyKey? batchKey? metadata? notes? receipt?", _TEXT),
        ("headers?", _OBJECT | {"additionalProperties": _TEXT}),
        *_CALL,
        ("result?", _BYTES),
        ("returnValue?", _ANY),
        ("history?", _each(ref("Failure"))),
    )
    | {"description": "A job that was enqueued but could not be read back has little more than its id."},
    "Failure": _object(("at", _INSTANT), ("attempt", _WHOLE), ("error worker? traceback?", _TEXT)),
    "Outcome": _object(("id?", _TEXT), ("deduplicated?", _FLAG), ("job?", ref("Job")), ("error?", ref("Error"))),
    "Event": _object(
        ("at?", _INSTANT),
        ("jobId? queue? taskName? notice? message?", _TEXT),
        ("type?", _enum(f"EVENT_TYPE_{kind.name}" for kind in EventType)),
        ("status?", _STATUS),
        ("waiting?", _WAITING),
        ("attempt?", _WHOLE),
        ("progress?", {"type": "number"}),
        ("position?", _COUNT),
    ),
    "Progress": _object(("matched changed refused", _COUNT), ("firstRefusal?", _TEXT), ("dryRun done", _FLAG)),
    "Counts": _object(
        ("queue? taskName?", _TEXT),
        ("paused?", _FLAG),
        ("oldestReady?", _DURATION),
        ("pending running completed failed dead cancelled", _COUNT),
        ("ready throttled scheduled blocked aggregating unserved", _COUNT),
    ),
    "DeadGroup": _object(("count", _COUNT), ("queue taskName error exampleId", _TEXT), ("firstAt lastAt", _INSTANT)),
    "Worker": _object(
        ("id host version", _TEXT),
        ("status", _enum(["WORKER_STATUS_ACTIVE", "WORKER_STATUS_DRAINING"])),
        ("pid concurrency processes running", _WHOLE),
        ("queues tasks?", _each(_TEXT)),
        _WEIGHTS,
        ("startedAt seenAt", _INSTANT),
    ),
    "Schedule": _object(
        ("name taskName queue cron timezone lastJobId? app? problem?", _TEXT),
        ("overlap", _enum(["allow", "skip"])),
        ("catchUp paused edited served", _FLAG),
        ("nextRun? lastRun?", _INSTANT),
        ("fires?", _TEXT),
        ("nextRuns?", _each(_INSTANT)),
        ("priority? maxRetries?", _WHOLE),
        ("timeout?", _DURATION),
        ("fired skipped", _COUNT),
        *_CALL,
    ),
    "Action": _object(
        ("name queue description?", _TEXT),
        ("timeout?", _DURATION),
        ("maxRetries?", _WHOLE),
        ("registered", _FLAG),
        ("workers", _each(_TEXT)),
    ),
    "Run": _object(
        ("id workflow version step? terminal? error? problem? parentId?", _TEXT),
        ("status", _enum(f"RUN_STATUS_{status.name}" for status in RunStatus)),
        ("createdAt completedAt?", _INSTANT),
        ("keptSignals", _each(_TEXT)),
        ("input? output?", _ANY),
        ("encodedInput? encodedOutput?", _BYTES),
        ("steps? history?", _each(_OBJECT)),
        ("definition?", _OBJECT),
    ),
    "Token": _object(
        ("id name namespace mintedBy?", _TEXT),
        ("scopes", _each(_TEXT)),
        ("status", _enum(f"TOKEN_STATUS_{status.name}" for status in TokenStatus)),
        ("createdAt expiresAt revokedAt?", _INSTANT),
    ),
    "AuditEntry": _object(("id actor kind target? tokenId?", _TEXT), ("at", _INSTANT), ("jobs", _each(_TEXT))),
    "Webhook": _object(
        ("name url lastError?", _TEXT),
        ("status", _enum(["WEBHOOK_STATUS_ACTIVE", "WEBHOOK_STATUS_PAUSED", "WEBHOOK_STATUS_DOWN"])),
        ("paused", _FLAG),
        ("queues batchTypes", _each(_TEXT)),
        _WEIGHTS,
        ("concurrency inFlight secretCount", _WHOLE),
        ("requestTimeout heartbeatInterval", _DURATION),
        ("retryAt?", _INSTANT),
    ),
}


def _one(key: str, name: str, *more: tuple[str, Document]) -> Document:
    return _object((key, ref(name)), *more)


def _list(key: str, name: str, *more: tuple[str, Document]) -> Document:
    return _object((key, _each(ref(name))), *more)


_NEXT = "nextPageToken?", _TEXT
_DEDUPLICATED = "deduplicated", _FLAG
_OUTCOMES = _list("outcomes", "Outcome", ("job?", ref("Job")))
_ANSWERS = {
    "enqueue.one actions.invoke": _one("job", "Job", _DEDUPLICATED),
    "jobs.get dlq.show actions.status periodic.trigger": _one("job", "Job"),
    "jobs.list dlq.list": _list("jobs", "Job", _NEXT),
    "enqueue.transaction consumer.claim consumer.peek": _list("jobs", "Job"),
    "enqueue.many consumer.ack consumer.nack consumer.touch dlq.replay dlq.delete": _OUTCOMES,
    "jobs.cancel jobs.run jobs.delete jobs.bury jobs.move jobs.reschedule": _OUTCOMES,
    "consumer.reap": _object(("reaped", _COUNT)),
    "events.tail events.follow": ref("Event"),
    "jobs.change dlq.replay_matching dlq.purge": ref("Progress"),
    "dlq.summary": _list("groups", "DeadGroup"),
    "queues.stats": ref("Counts"),
    "queues.list": _list("queues", "Counts"),
    "queues.by_task": _list("tasks", "Counts"),
    "queues.pause queues.resume": _one("queue", "Counts"),
    "tasks.pause tasks.resume": _one("task", "Counts"),
    "workers.list": _list("workers", "Worker"),
    "workers.drain": _one("worker", "Worker"),
    "periodic.list": _list("periodicTasks", "Schedule"),
    "periodic.put periodic.show periodic.pause periodic.resume periodic.delete": _one("periodicTask", "Schedule"),
    "actions.list": _list("actions", "Action"),
    "actions.register": _one("action", "Action"),
    "workflows.list": _list("runs", "Run", _NEXT),
    "workflows.start": _one("run", "Run", _DEDUPLICATED),
    "workflows.status workflows.signal workflows.cancel": _one("run", "Run"),
    "tokens.list": _list("tokens", "Token"),
    "tokens.create": _one("token", "Token", ("secret", _TEXT)),
    "tokens.show tokens.revoke": _one("token", "Token"),
    "audit.list": _list("entries", "AuditEntry", _NEXT),
    "webhooks.list": _list("webhooks", "Webhook"),
    "webhooks.add webhooks.pause webhooks.resume webhooks.delete": _one("webhook", "Webhook"),
}
ANSWERS = {name: shape for names, shape in _ANSWERS.items() for name in names.split()}
"""By operation: its answer, or each document of its stream."""
