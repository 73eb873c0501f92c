"""One operation as an HTTP endpoint."""

from urllib.parse import unquote

from starlette.requests import Request
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from flexiq_redis.api.params import from_query, schema
from flexiq_redis.api.registry import Operation, operations
from flexiq_redis.api.wire import Document
from flexiq_redis.model.errors import InvalidRequest
from flexiq_redis.model.tokens import ReadOnly
from flexiq_redis.server.access import Access
from flexiq_redis.server.http import resending
from flexiq_redis.server.http.call import Call
from flexiq_redis.server.http.coalescer import Coalescer
from flexiq_redis.server.http.login import credential
from flexiq_redis.server.http.messages import read_object
from flexiq_redis.server.state import Server
from flexiq_redis.store.audit import Actor, acting_as


class Endpoint:
    def __init__(self, server: Server, operation: Operation) -> None:
        self._server, self._operation = server, operation
        self._resumable = operation.streams and "after" in schema(operation.params)["properties"]
        self._handler = Coalescer(server.queue).enqueue_one if operation.name == "enqueue.one" else operation.handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        server, operation, request = self._server, self._operation, Request(scope, receive)
        headers = dict(scope["headers"])
        secret = credential(request)
        token = await server.authenticate(secret)
        if (meant := headers.get(b"x-flexiq-namespace")) and unquote(meant) != server.queue.namespace:
            raise InvalidRequest(f"this server and token are for namespace {server.queue.namespace} alone")
        access = Access.of(token, operation.scopes)
        if operation.changes and server.read_only:
            raise ReadOnly("this server is read-only: it refuses operators' changes")
        given = await self._given(request)
        await server.authenticate(secret)  # the body may have taken long
        params, handler, tickets = operation.parse(given), self._handler, None
        if (key := headers.get(b"idempotency-key")) and operation.name.startswith("enqueue."):
            params, tickets = resending.with_ids(params, token, key), resending.tickets(given, token, key)
            handler = operation.handler
        queue = server.forwarding_queue if b"x-flexiq-sealed" in headers else server.queue
        with acting_as(Actor(token.name, token.id)):
            if access.narrowed:
                plan = access.confine(queue, params, operation.touches(params), handler)
            else:
                plan = handler(queue, params)
            await Call(server, request, send, secret, self._resumable, tickets).answer(plan, operation.streams)

    async def _given(self, request: Request) -> Document:
        operation = self._operation
        if operation.method in ("GET", "DELETE"):
            given = from_query(operation.params, request.query_params.multi_items())
            if operation.method == "DELETE" and await read_object(request):
                raise InvalidRequest("DELETE takes its parameters in the query, not in a body")
        elif request.scope["query_string"]:
            raise InvalidRequest(f"{operation.method} takes its parameters in a JSON body, not in the query")
        else:
            given = await read_object(request)
        if self._resumable and (position := request.headers.get("last-event-id")):
            given["after"] = position
        for key, value in request.path_params.items():
            if given.setdefault(key, value) != value:
                raise InvalidRequest(f"{key} is given twice, and differs from the one in the path")
        return given


def routes(server: Server) -> list[BaseRoute]:
    """Routes are tried in order. An id may hold a slash, so patterns come last, the most particular first."""

    def order(operation: Operation) -> tuple[bool, bool, int]:
        return not operation.name.startswith("enqueue."), "{" in operation.path, -len(operation.path)

    return [
        Route(found.path.replace("}", ":path}"), Endpoint(server, found), methods=[found.method], name=found.name)
        for found in sorted(operations(), key=order)
    ]
