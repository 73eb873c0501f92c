"""One operation as an HTTP endpoint. One that streams answers with server-sent events."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import orjson
from starlette.requests import ClientDisconnect, Request
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from flexiq_redis.api.params import from_query, schema
from flexiq_redis.api.registry import Operation, operations
from flexiq_redis.api.wire import Document
from flexiq_redis.model.errors import FlexiqError, InvalidRequest
from flexiq_redis.model.tokens import ReadOnly, ShuttingDown
from flexiq_redis.server.access import Access
from flexiq_redis.server.login import credential
from flexiq_redis.server.messages import PRIVATE, answer, read_object, refusal_document
from flexiq_redis.server.state import Server
from flexiq_redis.store import plan as steps
from flexiq_redis.store.audit import Actor, acting_as

_STREAM_HEADERS = [
    (name.encode(), value.encode())
    for name, value in (PRIVATE | {"content-type": "text/event-stream", "x-accel-buffering": "no"}).items()
]


class _Events:
    """The response starts with the first write, so that an earlier refusal has its own status."""

    def __init__(self, send: Send, resumable: bool) -> None:
        self._send, self._resumable = send, resumable
        self.started = False

    async def write(self, text: bytes, *, more: bool = True) -> None:
        if not self.started:
            self.started = True
            await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        await self._send({"type": "http.response.body", "body": text, "more_body": more})

    async def emit(self, documents: Sequence[Document]) -> None:
        events = [b"data: %b\n\n" % orjson.dumps(one) for one in documents]
        # One script's transitions share a position, so only the last of them is a place to resume from.
        if self._resumable and events and "position" in documents[-1]:
            events[-1] = b"id: %b\n%b" % (documents[-1]["position"].encode(), events[-1])
        await self.write(b"".join(events))


class Endpoint:
    def __init__(self, server: Server, operation: Operation) -> None:
        self._server, self._operation = server, operation
        self._resumable = operation.streams and "after" in schema(operation.params)["properties"]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        server, operation, request = self._server, self._operation, Request(scope, receive)
        secret = credential(request)
        token = await server.authenticate(secret)
        access = Access.of(token, operation.scopes)
        if operation.changes and server.read_only:
            raise ReadOnly("this server is read-only: it refuses operators' changes")
        params = operation.parse(await self._given(request))
        await server.authenticate(secret)  # the body may have taken long
        queue = server.forwarding_queue if "x-flexiq-sealed" in request.headers else server.queue
        events = _Events(send, self._resumable)
        try:
            with acting_as(Actor(token.name, token.id)):
                plan = access.confine(queue, operation, params) if access.narrowed else operation.handler(queue, params)
                result = await self._run(plan, request, secret, events)
        except FlexiqError as error:
            if not events.started:
                raise
            return await events.write(b"event: error\ndata: %b\n\n" % orjson.dumps(refusal_document(error)), more=False)
        except ClientDisconnect:
            return await (events.write(b"", more=False) if events.started else answer({}, 400)(scope, receive, send))
        await (
            events.write(b"event: end\n\n", more=False) if operation.streams else answer(result)(scope, receive, send)
        )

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

    async def _run(self, plan: steps.Plan[Any], request: Request, secret: str, events: _Events) -> Any:
        """Like `Transport.arun`, but the caller must still be there and welcome to go on after a wait."""
        server = self._server
        resume, value, waited = plan.send, None, False
        with closing(plan):
            while True:
                try:
                    step = resume(value)
                except StopIteration as stop:
                    return stop.value
                if waited:
                    if server.closing:
                        raise ShuttingDown("the server is shutting down")
                    if await request.is_disconnected():
                        raise ClientDisconnect
                    await server.authenticate(secret)
                resume, value, waited = plan.send, None, not isinstance(step, steps.Request | steps.ReadBlob)
                if isinstance(step, steps.Emit):
                    await events.emit(step.items)
                    continue
                try:
                    value = await server.queue._core.transport.aperform(step)
                except Exception as error:
                    resume, value = plan.throw, error


def routes(server: Server) -> list[BaseRoute]:
    """Routes are tried in order. An id may hold a slash, so patterns come last, the most particular first."""

    def order(operation: Operation) -> tuple[bool, bool, int]:
        return not operation.name.startswith("enqueue."), "{" in operation.path, -len(operation.path)

    return [
        Route(found.path.replace("}", ":path}"), Endpoint(server, found), methods=[found.method], name=found.name)
        for found in sorted(operations(), key=order)
    ]
