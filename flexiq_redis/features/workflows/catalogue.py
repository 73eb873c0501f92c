"""Checked definitions on their way to Redis and back. One never changes, so each is read once."""

from dataclasses import asdict
from hashlib import sha256

import orjson

from flexiq_redis.features.workflows import plans
from flexiq_redis.features.workflows.values import RunStatus, Step, StepRetry, Workflow
from flexiq_redis.store.plan import Plan

_MAX_CACHED = 256
_cache: dict[str, Workflow] = {}


def save(workflow: Workflow) -> Plan[bool]:
    """Returns False if this version was already stored."""
    document = asdict(workflow)
    digest = sha256(orjson.dumps(document, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]
    return plans.create(workflow.name, workflow.version, digest, orjson.dumps(document))


def load(digest: str) -> Plan[Workflow]:
    if (workflow := _cache.get(digest)) is None:
        stored = orjson.loads((yield from plans.definition(digest)))
        steps = {
            name: Step(**step | {"retry": step["retry"] and StepRetry(**step["retry"])})
            for name, step in stored["steps"].items()
        }
        terminals = {name: RunStatus(status) for name, status in stored["terminals"].items()}
        if len(_cache) >= _MAX_CACHED:
            _cache.clear()
        workflow = _cache[digest] = Workflow(**stored | {"steps": steps, "terminals": terminals})
    return workflow
