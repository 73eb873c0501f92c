"""`audit`: who changed what."""

from typing import Any

import click

from flexiq_redis.api.wire import Document
from flexiq_redis.cli.command import command, group
from flexiq_redis.cli.flags import INSTANT
from flexiq_redis.cli.rendering.listing import paging_options, show_pages
from flexiq_redis.cli.rendering.output import Column, plural
from flexiq_redis.cli.session import Session

audit = group("audit", "See who changed what.", "audit list --target queue:emails")


def _jobs(entry: Document) -> object:
    return entry["jobs"] if len(entry["jobs"]) < 2 else plural(len(entry["jobs"]), "job")


_COLUMNS: dict[str, Column] = {
    "at": "at",
    "actor": "actor",
    "token": "tokenId",
    "kind": "kind",
    "target": "target",
    "jobs": _jobs,
}


@command("list", "audit list --job ID", "audit list --token-id ID --all", "audit list --kind pause", parent=audit)
@click.option("--job", metavar="ID", help="Only what was done to this job.")
@click.option("--token-id", metavar="ID", help="Only what this token did.")
@click.option("--target", metavar="TARGET", help="Such as queue:emails, task:charge or worker:ID.")
@click.option("--kind", metavar="KIND", help="Such as cancel, replay, pause or override.")
@click.option("--since", type=INSTANT, help="From this time.")
@click.option("--until", type=INSTANT, help="Up to this time.")
@paging_options()
def list_entries(session: Session, **options: Any) -> None:
    """List operators' changes and every write through a server, newest first."""
    show_pages(session, "audit.list", "entries", _COLUMNS, **options)
