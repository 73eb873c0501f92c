"""The dashboard's page and its static files."""

from starlette.routing import BaseRoute

from flexiq_redis.server.state import Server


def routes(server: Server) -> list[BaseRoute]:
    return []
