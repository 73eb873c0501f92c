"""Work from a shell: `claim`, `ack`, `nack`, `touch`, `peek` and `reap`."""

import sys
from datetime import timedelta
from typing import Any

import click

from flexiq_redis.cli.command import command
from flexiq_redis.cli.flags import Parsed, count_option, duration_option, exclude, json_from, queue_option
from flexiq_redis.cli.rendering.changes import show_outcomes
from flexiq_redis.cli.rendering.listing import jsonl_option, show_rows
from flexiq_redis.cli.rendering.output import Column, clip, plural, say
from flexiq_redis.cli.rendering.views import JOB_COLUMNS, payload, retries
from flexiq_redis.cli.session import Session
from flexiq_redis.cli.waiting import stretches, wait_options
from flexiq_redis.model.units import parse_duration

_ENDLESS = timedelta.max
_LEASE = Parsed("dur|none", lambda text: _ENDLESS if text == "none" else parse_duration(text))

_CLAIMED: dict[str, Column] = {
    "id": "id",
    "queue": "queue",
    "task": "taskName",
    "retries": retries,
    "receipt": "receipt",
    "payload": payload,
}

_worker = click.option("--worker", metavar="NAME", help="Who holds the claim. [env: FLEXIQ_WORKER; default: user@host]")
_receipts = click.argument("receipts", nargs=-1, required=True, metavar="RECEIPT...")


def _name(session: Session, worker: str | None) -> str:
    """Chosen here, as a server would choose its own."""
    from flexiq_redis.client.consumer import worker_name

    return worker_name(worker or session.worker)


def _settle(session: Session, verb: str, worker: str | None, **params: Any) -> None:
    show_outcomes(session, session.call(f"consumer.{verb}", worker=_name(session, worker), **params))


@command("claim", "claim -q todo --worker agent-1 --lease 30m", "claim -q mail --count 10 --wait --json")
@queue_option("Repeatable, with an optional weight, as in mail=3. [default: default]", multiple=True)
@_worker
@count_option("--count", "Up to this many jobs.", default=1, show_default=True)
@duration_option("--lease", "How long the jobs are yours without a touch.", default="5m", kind=_LEASE)
@wait_options("If there is no job, wait for one.")
@click.option("--fail-empty", is_flag=True, help="Exit with 1 if there is no job.")
@jsonl_option()
def claim(session: Session, queue: tuple[str, ...], lease: timedelta, count: int, **options: Any) -> None:
    """Take jobs, each with a receipt for ack, nack and touch.

    A job whose lease ends goes back to its queue.
    """
    params: dict[str, object] = {"queues": queue or None, "count": count, "worker": _name(session, options["worker"])}
    params |= {"endless": True} if lease == _ENDLESS else {"lease": lease}
    timeout = options["wait_timeout"]
    for stretch in stretches(timeout) if options["wait"] or timeout is not None else [timedelta(0)]:
        if (answer := session.call("consumer.claim", wait=stretch, **params))["jobs"]:
            break
    show_rows(session, answer, "jobs", _CLAIMED, options["jsonl"])
    if options["fail_empty"] and not answer["jobs"]:
        sys.exit(1)


@command("ack", "ack RECEIPT --result '{\"sent\": true}'", "ack ID --worker agent-1")
@_receipts
@click.option("--result", metavar="JSON|@FILE|-", help="The job's return value.")
@_worker
def ack(session: Session, result: str | None, **options: Any) -> None:
    """Complete claimed jobs.

    A job's id will do for its receipt, but then only the holder's name is checked.
    """
    _settle(session, "ack", return_value=None if result is None else json_from(result), **options)


@command("nack", "nack RECEIPT --error 'host is down' --delay 5m", "nack RECEIPT --release", "nack RECEIPT --dlq")
@_receipts
@click.option("--error", metavar="TEXT", help="Why it failed.")
@duration_option("--delay", "Wait this long, in place of the usual backoff.")
@click.option("--dlq", is_flag=True, help="Make it a dead letter now.")
@click.option("--release", is_flag=True, help="Give it back without spending a retry.")
@_worker
def nack(session: Session, **options: Any) -> None:
    """Fail claimed jobs, or give them back."""
    exclude(options, "dlq", "release", "delay")
    exclude(options, "release", "error")
    _settle(session, "nack", **options)


@command("touch", "touch RECEIPT", "touch RECEIPT --lease 1h")
@_receipts
@duration_option("--lease", "A new length for the lease.")
@_worker
def touch(session: Session, **options: Any) -> None:
    """Start the leases of claimed jobs afresh."""
    _settle(session, "touch", **options)


@command("peek", "peek -q mail --count 5")
@queue_option("The queue. [default: default]")
@count_option("--count", "Up to this many jobs, at most 100.", default=1, show_default=True)
@jsonl_option()
def peek(session: Session, jsonl: bool, **options: Any) -> None:
    """Show the next jobs without claiming them."""
    columns = JOB_COLUMNS | {"payload": lambda job: clip(payload(job))}
    show_rows(session, session.call("consumer.peek", **options), "jobs", columns, jsonl)


@command("reap", "reap", "reap --older-than 10m")
@duration_option("--older-than", "Also take back every shell claim this old, whatever its lease.")
def reap(session: Session, older_than: timedelta | None) -> None:
    """Take back the jobs whose lease has ended.

    Workers and claims do this as they go, so it is needed only with --older-than, or to see the effect now.
    """
    answer = session.call("consumer.reap", older_than=older_than)
    session.show(answer, lambda answer: say(f"took back {plural(int(answer['reaped']), 'job')}"))
