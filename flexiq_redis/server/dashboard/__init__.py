"""The dashboard's page and its static files. They hold no data, so they need no login."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.staticfiles import StaticFiles

from flexiq_redis.server.state import Server

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser refuses to parse any string as HTML.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    # Checked at each load, so that an upgrade never mixes old modules with new ones.
    "cache-control": "no-cache",
}


def routes(server: Server) -> list[BaseRoute]:
    files = StaticFiles(directory=Path(__file__).with_name("static"))

    async def serve(request: Request) -> Response:
        response = await files.get_response(request.path_params.get("file", "index.html"), request.scope)
        response.headers.update(_HEADERS)
        return response

    return [Route("/", serve), Route("/static/{file:path}", serve)]
