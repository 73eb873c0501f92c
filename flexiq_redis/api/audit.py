"""Who changed what."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from flexiq_redis.api.registry import Scope, operation
from flexiq_redis.api.wire import Document, document
from flexiq_redis.client.queue import Queue
from flexiq_redis.store.plan import Plan


@dataclass(frozen=True, slots=True, kw_only=True)
class Listing:
    job: str | None = None
    token_id: str | None = None
    target: Annotated[str | None, "queue:NAME, task:NAME, job:ID and the like"] = None
    kind: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    limit: int = 50
    page_token: str | None = None


@operation("audit.list", "GET", "/v1/audit", Scope.INSPECT)
def list_entries(queue: Queue, params: Listing) -> Plan[Document]:
    """List the audit trail, newest first."""
    page = yield from queue.audit.plan_list(
        job=params.job,
        token_id=params.token_id,
        target=params.target,
        kind=params.kind,
        since=params.since,
        until=params.until,
        limit=params.limit,
        page_token=params.page_token,
    )
    entries = [
        document(id=e.id, at=e.at, actor=e.actor, token_id=e.token_id, kind=e.kind, target=e.target, jobs=e.jobs)
        for e in page.items
    ]
    return document(entries=entries, next_page_token=page.next_token)
