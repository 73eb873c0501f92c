"""Who changed what."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

from flexiq_redis.api.message import Message
from flexiq_redis.api.registry import Params, Scope, operation
from flexiq_redis.queue import Queue
from flexiq_redis.store.plan import Plan


class Listing(Params):
    job: str | None = None
    token_id: str | None = None
    target: Annotated[str | None, "queue:NAME, task:NAME, job:ID and the like"] = None
    kind: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    limit: int = 50
    page_token: str | None = None


class AuditEntry(Message):
    id: str
    at: datetime
    actor: str
    token_id: str | None
    kind: str
    target: str | None
    jobs: Sequence[str]


class AuditPage(Message):
    entries: Sequence[AuditEntry]
    next_page_token: str | None


@operation("audit.list", "GET", "/v1/audit", Scope.INSPECT)
def list_entries(queue: Queue, params: Listing) -> Plan[AuditPage]:
    """List the audit trail, newest first."""
    page = yield from queue.audit.plan_list(**vars(params))
    return AuditPage(entries=list(map(AuditEntry.like, page.items)), next_page_token=page.next_token)
