"""A connection for an event loop of the caller's own: one request at a time, and no retries."""

from time import monotonic
from typing import Any

from flexiq_redis.model.errors import RedisFull
from flexiq_redis.store.plan import Request
from flexiq_redis.transport.connection import Connection, pack
from flexiq_redis.transport.replies import ScriptMissing
from flexiq_redis.transport.runner import Transport


class RawConnection:
    """Every method raises OSError if the connection has to be replaced."""

    def __init__(self, transport: Transport) -> None:
        self.busy = False
        self._transport = transport
        self._connection = Connection()
        self.fileno = self._connection.fileno

    def open(self) -> int:
        self._connection.attach(self._transport.locator.open(self._transport.silence))
        return self.fileno()

    def close(self) -> None:
        self.busy = False
        self._connection.close()

    def send(self, request: Request, *, load: bool = False) -> None:
        transport = self._transport
        commands = transport.commands(request, load=load)
        self.busy, self._request, self._count = True, request, len(commands)
        self._replies: list[Any] = []
        self._deadline = monotonic() + transport.silence + (request.pop.seconds if request.pop else 0)
        self._connection.send(pack(commands), transport.silence)

    def read(self) -> Any:
        """Call it when the socket is readable. Returns the reply, or None until all of it is there."""
        if not self.busy:
            return self._connection.collect([])
        self._connection.collect(self._replies)
        if len(self._replies) < self._count:
            self._deadline = max(self._deadline, monotonic() + self._transport.silence)
            return None
        self.busy = False
        try:
            return self._transport.result(self._replies)
        except ScriptMissing:
            return self.send(self._request.at_once(), load=True)
        except RedisFull:
            if not self._request.script.drains:
                raise
            return self.send(self._request.when_full())

    def check(self, now: float) -> None:
        if self.busy and now > self._deadline and not self._connection.readable(0):
            raise TimeoutError("timed out")
        if self._connection.sock and self._transport.locator.moved(self._connection.sock):
            raise ConnectionError("the primary has changed")
