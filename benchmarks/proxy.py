"""A loopback TCP proxy that holds back every reply: `python -m benchmarks.proxy PORT UPSTREAM SECONDS`."""

import asyncio
import selectors
import sys
from typing import cast


class _Side(asyncio.Protocol):
    """Passes what it reads, and its closing, to the other side after a delay."""

    transport: asyncio.Transport
    other: "_Side"

    def __init__(self, delay: float) -> None:
        self._delay = delay
        self._loop = asyncio.get_running_loop()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._delay:
            self._loop.call_later(self._delay, self.other.transport.write, data)
        else:
            self.other.transport.write(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._loop.call_later(self._delay, self.other.transport.close)


async def serve(port: int, upstream: int, delay: float) -> None:
    loop = asyncio.get_running_loop()

    class Caller(_Side):
        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            super().connection_made(transport)
            self.transport.pause_reading()
            self.other = _Side(delay)
            self.other.other = self
            self._dialling = loop.create_task(self._dial())

        async def _dial(self) -> None:
            await loop.create_connection(lambda: self.other, "127.0.0.1", upstream)
            self.transport.resume_reading()

    server = await loop.create_server(lambda: Caller(0), "127.0.0.1", port, backlog=512)
    await server.serve_forever()


if __name__ == "__main__":
    # select() sleeps to the microsecond; epoll rounds up to a whole millisecond.
    runner = asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selectors.SelectSelector()))
    runner.run(serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
