"""Ways to enqueue, with no worker."""

import base64
import json
import os
from collections.abc import Callable
from typing import Any

from benchmarks.features.kit import Kit, Ways, feature, one_by_one
from flexiq_redis import JobSpec, Queue

MEBIBYTE = "x" * 2**20
# Each option's name in a file's entries and over HTTP.
_SPELLINGS = {
    "job_id": ("id", "id"),
    "unique_key": ("unique_key", "uniqueKey"),
    "depends_on": ("depends_on", "dependsOn"),
    "debounce": ("debounce", "debounce"),
    "delay": ("delay", "delay"),
}
_DURATIONS = ("debounce", "delay")


def _spelled(options: dict[str, Any], column: int) -> dict[str, Any]:
    return {_SPELLINGS[name][column]: f"{value}s" if name in _DURATIONS else value for name, value in options.items()}


def _many(kit: Kit, count: int, options: Callable[[int], dict[str, Any]] = lambda _: {}) -> Ways:
    specs = [JobSpec((n,), options=options(n)) for n in range(count)]
    lines = "".join(json.dumps({"task": "many", "args": [n], **_spelled(options(n), 0)}) + "\n" for n in range(count))
    jobs = [{"taskName": "many", "args": [n], **_spelled(options(n), 1)} for n in range(count)]
    with open("jobs.jsonl", "w") as file:  # The producer runs in the bench's scratch folder.
        file.write(lines)
    before = kit.queue.stats().pending
    return Ways(
        python=lambda: kit.queue.enqueue_many("many", specs),
        cli=lambda: kit.cli("enqueue-many", "--file", file.name),
        http=lambda: kit.http("POST", "/v1/jobs:batch", jobs=jobs),
        done=lambda: kit.queue.stats().pending == before + count,
    )


def _singly(kit: Kit, count: int, value: object) -> Ways:
    return one_by_one(
        [value] * count,
        python=lambda value: kit.queue.enqueue("idle", [value]),
        cli=lambda value: kit.cli("enqueue", "idle", "--payload", "-", stdin=json.dumps([value])),
        http=lambda value: kit.http("POST", "/v1/jobs", taskName="idle", args=[value]),
        done=lambda: kit.queue.stats().pending == count,
    )


@feature("enqueue, a call a job", 1000)
def enqueue(kit: Kit, count: int) -> Ways:
    return _singly(kit, count, 1)


@feature("enqueue a payload of 1 MiB", 20)
def enqueue_large(kit: Kit, count: int) -> Ways:
    return _singly(kit, count, MEBIBYTE)


@feature("enqueue a list or a file", 10_000)
def enqueue_many(kit: Kit, count: int) -> Ways:
    return _many(kit, count)


@feature("enqueue a list or a file, with ids and delays", 10_000)
def enqueue_options(kit: Kit, count: int) -> Ways:
    return _many(kit, count, lambda n: {"job_id": f"job{n}", "delay": 3600 + n})


@feature("enqueue a list or a file, debounced by key", 5000)
def enqueue_debounced(kit: Kit, count: int) -> Ways:
    return _many(kit, count, lambda n: {"unique_key": f"key{n}", "debounce": 3600})


@feature("enqueue a list or a file of dependents", 5000)
def enqueue_dependents(kit: Kit, count: int) -> Ways:
    (parent,) = kit.jobs(1)
    return _many(kit, count, lambda _: {"depends_on": [parent.id]})


@feature("enqueue a list, encrypted", 5000)
def enqueue_encrypted(kit: Kit, count: int) -> Ways:
    key = f"k1:{base64.b64encode(os.urandom(32)).decode()}"
    sealing = kit.cleanup.enter_context(Queue(kit.url, encryption_key=key))
    sealing.enqueue("idle")
    return Ways(python=lambda: sealing.enqueue_many("idle", [(n,) for n in range(count)]))


@feature("enqueue in one transaction", 1000)
def transaction(kit: Kit, count: int) -> Ways:
    def in_python() -> None:
        with kit.queue.transaction() as jobs:
            for n in range(count):
                jobs.enqueue("idle", [n])

    entries = json.dumps([{"task": "idle", "args": [n]} for n in range(count)])
    jobs = [{"taskName": "idle", "args": [n]} for n in range(count)]
    return Ways(
        python=in_python,
        cli=lambda: kit.cli("enqueue-tx", "--file", "-", stdin=entries),
        http=lambda: kit.http("POST", "/v1/jobs:transaction", jobs=jobs),
        done=lambda: kit.queue.stats().pending == count,
    )
