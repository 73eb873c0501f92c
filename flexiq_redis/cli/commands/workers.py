"""`workers` and `drain`."""

import click

from flexiq_redis.api.wire import Document
from flexiq_redis.cli.command import command
from flexiq_redis.cli.flags import queue_option
from flexiq_redis.cli.rendering.listing import jsonl_option, show_rows
from flexiq_redis.cli.rendering.output import Column, print_table, word
from flexiq_redis.cli.session import Session
from flexiq_redis.model.errors import NotFound, WrongState


def _queues(worker: Document) -> list[str]:
    return [name if weight == 1 else f"{name}={weight}" for name, weight in worker["weights"].items()]


_COLUMNS: dict[str, Column] = {
    "id": "id",
    "status": lambda worker: word(worker["status"]),
    "queues": _queues,
    "running": lambda worker: f"{worker['running']}/{worker['concurrency'] * worker['processes']}",
    "host": "host",
    "pid": "pid",
    "version": "version",
    "started": "startedAt",
    "seen": "seenAt",
}


@command("workers", "workers", "workers --check", "workers --check --host any --queue mail")
@queue_option("Only workers that serve this queue.")
@click.option("--host", metavar="NAME", help="Only workers on this host, or on any.")
@click.option(
    "--check", is_flag=True, help="Exit with 1 unless a worker is alive and none is stalled, by default here."
)
@jsonl_option()
def workers(session: Session, queue: str | None, host: str | None, check: bool, jsonl: bool) -> None:
    """List the running workers."""
    if check and host is None:
        from socket import gethostname

        host = gethostname()
    found = [
        worker
        for worker in session.call("workers.list")["workers"]
        if host in (None, "any", worker["host"]) and queue in (None, *worker["queues"])
    ]
    if check and not found:
        raise NotFound(f"no worker{f' for queue {queue}' if queue else ''} is alive on host {host}")
    if check and (stalled := [worker["id"] for worker in found if word(worker["status"]) == "stalled"]):
        raise WrongState(
            f"worker {stalled[0]} has a free slot and ready jobs, but has taken none for 10 s; see its log"
        )
    show_rows(session, {"workers": found}, "workers", _COLUMNS, jsonl)


@command("drain", "drain WORKER_ID")
@click.argument("worker_id")
def drain(session: Session, worker_id: str) -> None:
    """Have a worker finish its jobs and exit.

    It claims no more, and its running jobs may take as long as they need.
    """
    session.show(session.call("workers.drain", id=worker_id), lambda answer: print_table(_COLUMNS, [answer["worker"]]))
