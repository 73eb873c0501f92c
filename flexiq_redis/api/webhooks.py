"""Webhook registrations."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated

from flexiq_redis.api.consumer import read_weights
from flexiq_redis.api.registry import NoParams, Scope, operation
from flexiq_redis.api.wire import Document, document
from flexiq_redis.client.queue import Queue
from flexiq_redis.model.webhook import Webhook
from flexiq_redis.store.plan import Plan


@dataclass(frozen=True, slots=True, kw_only=True)
class OneWebhook:
    name: str


@dataclass(frozen=True, slots=True, kw_only=True)
class NewWebhook:
    name: str
    url: str = field(repr=False)
    queues: Annotated[tuple[str, ...], "Names, each with an optional weight, as in mail=3"]
    secrets: Annotated[tuple[str, ...], "One, or two during a rotation. They cannot be read back"] = field(repr=False)
    concurrency: Annotated[int, "Deliveries in flight, from all servers together"] = 8
    batch_types: Annotated[tuple[str, ...], "Tasks whose batches are sent as one JSON-RPC array"] = ()
    request_timeout: timedelta = timedelta(seconds=30)
    heartbeat_interval: timedelta = timedelta(seconds=30)
    paused: bool = False


def _webhook(hook: Webhook) -> Document:
    status = "PAUSED" if hook.paused else "DOWN" if hook.retry_at else "ACTIVE"
    return document(
        name=hook.name,
        url=hook.url,
        status=f"WEBHOOK_STATUS_{status}",
        paused=hook.paused,
        queues=list(hook.queues),
        weights=dict(hook.queues),
        concurrency=hook.concurrency,
        in_flight=hook.in_flight,
        batch_types=hook.batch_types,
        request_timeout=hook.request_timeout,
        heartbeat_interval=hook.heartbeat_interval,
        secret_count=hook.secret_count,
        retry_at=hook.retry_at,
        last_error=hook.last_error,
    )


@operation("webhooks.add", "POST", "/v1/webhooks", Scope.ADMIN, changes=True)
def add(queue: Queue, params: NewWebhook) -> Plan[Document]:
    """Register an endpoint that is sent jobs as signed JSON-RPC calls, in place of any with that name."""
    hook = yield from queue.webhooks.plan_add(
        params.name,
        params.url,
        queues=read_weights(params.queues),
        secrets=params.secrets,
        concurrency=params.concurrency,
        batch_types=params.batch_types,
        request_timeout=params.request_timeout,
        heartbeat_interval=params.heartbeat_interval,
        paused=params.paused,
    )
    return {"webhook": _webhook(hook)}


@operation("webhooks.list", "GET", "/v1/webhooks", Scope.INSPECT)
def list_webhooks(queue: Queue, params: NoParams) -> Plan[Document]:
    """List the webhooks, without their secrets."""
    return {"webhooks": [_webhook(hook) for hook in (yield from queue.webhooks.plan_list())]}


@operation("webhooks.pause", "POST", "/v1/webhooks:pause", Scope.ADMIN, changes=True)
def pause(queue: Queue, params: OneWebhook) -> Plan[Document]:
    """Stop new deliveries to a webhook."""
    return {"webhook": _webhook((yield from queue.webhooks.plan_pause(params.name)))}


@operation("webhooks.resume", "POST", "/v1/webhooks:resume", Scope.ADMIN, changes=True)
def resume(queue: Queue, params: OneWebhook) -> Plan[Document]:
    """Deliver to a webhook again, ending any back-off."""
    return {"webhook": _webhook((yield from queue.webhooks.plan_resume(params.name)))}


@operation("webhooks.delete", "POST", "/v1/webhooks:delete", Scope.ADMIN, changes=True)
def delete(queue: Queue, params: OneWebhook) -> Plan[Document]:
    """Remove a webhook. Its queues keep their jobs."""
    return {"webhook": _webhook((yield from queue.webhooks.plan_delete(params.name)))}
