"""`/openapi.json`, written from the table of operations."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from flexiq_redis import __version__
from flexiq_redis.api.answers import Refusal
from flexiq_redis.api.registry import Operation, operations
from flexiq_redis.api.schema import Components, of_params
from flexiq_redis.api.wire import Document
from flexiq_redis.server.http.messages import answer
from flexiq_redis.server.state import Server

_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "required": False,
    "description": "The same token, key and body take effect once. A refusal is not repeated.",
    "schema": {"type": "string"},
}


def _success(operation: Operation, components: Components) -> Document:
    shape = components.ref(operation.answer)
    if not operation.streams:
        description = "What the command line prints with --json."
        return {"description": description, "content": {"application/json": {"schema": shape}}}
    return {
        "description": "Server-sent events up to an `end` or `error` event. `x-data` describes each one's JSON.",
        "content": {"text/event-stream": {"schema": {"type": "string"}, "x-data": shape}},
    }


def _describe(operation: Operation, components: Components) -> Document:
    shape = of_params(operation.params)
    required, in_query = shape.get("required", []), operation.method in ("GET", "DELETE")
    in_path = [key for key in shape["properties"] if f"{{{key}}}" in operation.path]
    described: Document = {
        "operationId": operation.name,
        "tags": [operation.name.partition(".")[0]],
        "summary": operation.description.partition("\n")[0],
        "description": operation.description,
        "security": [{"token": [scope]} for scope in operation.scopes],
        "parameters": [
            {"name": key, "in": "path" if key in in_path else "query", "required": key in required, "schema": value}
            for key, value in shape["properties"].items()
            if in_query or key in in_path
        ],
        "responses": {
            "200": _success(operation, components),
            "default": {"$ref": "#/components/responses/Refusal"},
        },
    }
    if operation.writes:
        described["parameters"].append(_IDEMPOTENCY_KEY)
    if not in_query:
        body = shape | {
            "properties": {key: value for key, value in shape["properties"].items() if key not in in_path},
            "required": [key for key in required if key not in in_path],
        }
        described["requestBody"] = {"required": True, "content": {"application/json": {"schema": body}}}
    return described


def routes(server: Server) -> list[BaseRoute]:
    paths: dict[str, Document] = {}
    components = Components()
    refusal = {
        "description": "A refusal. `reason` is stable.",
        "content": {"application/json": {"schema": components.ref(Refusal)}},
    }
    for operation in operations():
        paths.setdefault(operation.path, {})[operation.method.lower()] = _describe(operation, components)
    document = {
        "openapi": "3.1.0",
        "info": {"title": "flexiq-redis", "version": __version__},
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Refusal": refusal},
            "schemas": components.schemas,
        },
    }

    async def openapi(request: Request) -> Response:
        return answer(document)

    return [Route("/openapi.json", openapi)]
