"""Reading jobs, counts and events."""

import itertools
import select
from collections.abc import Iterable
from contextlib import closing
from typing import Any

from benchmarks.features.kit import WAIT, Kit, Ways, feature, one_by_one
from flexiq_redis import JobSpec


def _spread(kit: Kit, count: int, option: str) -> None:
    kit.queue.enqueue_many("idle", [JobSpec((n,), options={option: f"name{n}"}) for n in range(count)])


@feature("get a job with its payload", 300)
def get(kit: Kit, count: int) -> Ways:
    return one_by_one(
        (job.id for job in kit.jobs(count)),
        python=lambda job: kit.queue.jobs.get(job, payload=True),
        cli=lambda job: kit.cli("jobs", "get", job, "--payload"),
        http=lambda job: kit.http("GET", f"/v1/jobs/{job}?payload=true"),
    )


@feature("list jobs", 10_000)
def list_jobs(kit: Kit, count: int) -> Ways:
    kit.jobs(count)
    return Ways(
        python=lambda: list(kit.queue.jobs.scan()),
        cli=lambda: kit.cli("jobs", "list", "--all", "--jsonl"),
        http=lambda: kit.http("GET", f"/v1/jobs?limit={count}"),
    )


@feature("find the oldest job by its task, for each job passed", 50_000)
def list_filtered(kit: Kit, count: int) -> Ways:
    kit.jobs(1, "rare")
    kit.jobs(count - 1)
    return Ways(
        python=lambda: kit.queue.jobs.list(task="rare"),
        cli=lambda: kit.cli("jobs", "list", "--task", "rare"),
        http=lambda: kit.http("GET", "/v1/jobs?task=rare"),
    )


@feature("the namespace's counts, for each queue", 2000)
def stats(kit: Kit, count: int) -> Ways:
    _spread(kit, count, "queue")
    return Ways(python=kit.queue.stats, cli=lambda: kit.cli("stats"), http=lambda: kit.http("GET", "/v1/stats"))


@feature("counts by task, for each task", 2000)
def stats_by_task(kit: Kit, count: int) -> Ways:
    kit.queue.enqueue_many("idle", [JobSpec((n,), task=f"task{n}") for n in range(count)])
    return Ways(
        python=kit.queue.queues.by_task,
        cli=lambda: kit.cli("stats", "--by", "task"),
        http=lambda: kit.http("GET", "/v1/stats:byTask"),
    )


@feature("the fullest concurrency keys, for each key stored", 10_000)
def stats_by_key(kit: Kit, count: int) -> Ways:
    _spread(kit, count, "concurrency_key")
    return Ways(
        python=kit.queue.queues.by_key,
        cli=lambda: kit.cli("stats", "--by", "key"),
        http=lambda: kit.http("GET", "/v1/stats:byKey"),
    )


@feature("throughput, for each queue", 1000)
def throughput(kit: Kit, count: int) -> Ways:
    _spread(kit, count, "queue")
    kit.queue.jobs.change("cancel", all=True)
    return Ways(
        python=kit.queue.queues.throughput,
        cli=lambda: kit.cli("throughput"),
        http=lambda: kit.http("GET", "/v1/throughput"),
    )


@feature("scrape the metrics, for each queue", 200)
def metrics(kit: Kit, count: int) -> Ways:
    _spread(kit, count, "queue")
    return Ways(http=lambda: kit.http("GET", "/metrics"))


@feature("list the audit trail", 1000)
def audit(kit: Kit, count: int) -> Ways:
    for n in range(count):
        kit.queue.queues.pause(f"name{n}")
    return Ways(
        python=lambda: kit.queue.audit.list(limit=count),
        cli=lambda: kit.cli("audit", "list", "--all", "--jsonl"),
        http=lambda: kit.http("GET", f"/v1/audit?limit={count}"),
    )


def _events(kit: Kit) -> Iterable[Any]:
    """The events of the queue `tailed` through this kit's door, once it is known to be listening."""
    if kit.door == "python":
        return kit.cleanup.enter_context(closing(kit.queue.events(queues=["tailed"])))
    if kit.door == "http":
        lines = kit.http_stream("/v1/events?queue=tailed")
        next(lines)
        return (line for line in lines if b"EVENT_TYPE_" in line)
    output = kit.cli_stream("tail", "--queue", "tailed", "--queue", "probe")
    for _ in range(20 * WAIT):
        kit.jobs(1, queue="probe")
        if select.select([output], [], [], 0.05)[0]:
            break
    return (line for line in output if b"tailed" in line)


@feature("enqueue in bulk, and tail the events", 10_000)
def tail(kit: Kit, count: int) -> Ways:
    events, heard = _events(kit), []

    def follow() -> None:
        kit.jobs(count, queue="tailed")
        heard.extend(itertools.islice(events, count))

    return Ways(python=follow, cli=follow, http=follow, done=lambda: len(heard) == count)
