"""One HTTP connection: uvicorn's protocol, with limits on what a caller may hold and for how long."""

import asyncio
from time import monotonic

import httptools
import orjson
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from flexiq_redis.model.errors import InvalidRequest
from flexiq_redis.server.http.messages import refusal_document

STALL_SECONDS: float = 20
"""For a request's headers to arrive, for a pause in its body, and for an answer to go unread."""
MIN_BODY_RATE = 1024
"""In bytes a second. Each byte of a body buys that much more time, so a trickle runs out of it."""
MAX_HEAD_BYTES = 65_536


class Connection(HttpToolsProtocol):
    """The server calls `check` once a second, which costs a request less than a timer of its own would."""

    _head_bytes: int | None = None
    _due: float | None = None
    """When the caller must have sent more. None while it is the server's turn."""
    _receiving = False
    _unsent = 0, 0.0
    """How many bytes have been waiting for the caller to read them, and since when."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._due = monotonic() + STALL_SECONDS

    def on_message_begin(self) -> None:
        self._head_bytes, self._due, self._receiving = 0, monotonic() + STALL_SECONDS, True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes, self._due = None, monotonic() + STALL_SECONDS
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._due = min((self._due or 0) + len(body) / MIN_BODY_RATE, monotonic() + STALL_SECONDS)
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            self._due, self._receiving = None, False
            super().on_message_complete()

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            if self._head_bytes > MAX_HEAD_BYTES:  # httptools would gather them without limit
                return self._refuse(431, f"the request's headers are above the limit of {MAX_HEAD_BYTES:,} bytes")
            self._head_bytes += len(data)
        self._unset_keepalive_if_required()
        while data and not self.transport.is_closing():
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserError:
                return self._refuse(400, "this is not a valid HTTP/1.1 request")
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade() + data[upgrade.args[0] :]

    def _without_upgrade(self) -> bytes:
        """The request's head, to be parsed again.

        Java's client and `curl --http2` offer HTTP/2 with `Upgrade`, and httptools then skips the request's body.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            self._refuse(405, "this server is no proxy")
        lines = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(lines))

    def _refuse(self, status: int, message: str) -> None:
        """Hangs up, first saying why unless the request has its answer, or an earlier one still waits for its own."""
        cycle, in_body = self.cycle, self._receiving and self._head_bytes is None
        if not cycle or (not cycle.response_started if in_body else cycle.response_complete):
            body = orjson.dumps(refusal_document(InvalidRequest(message)))
            head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % len(body)
            self.transport.write(STATUS_LINE[status] + head + body)
        self.transport.close()

    def check(self) -> None:
        now, unsent = monotonic(), self.transport.get_write_buffer_size()
        if not unsent or unsent != self._unsent[0]:
            self._unsent = unsent, now
        elif now > self._unsent[1] + STALL_SECONDS:
            return self.transport.abort()  # closing would wait for it to be read
        if self.transport.is_closing():
            return
        if self._due is None:
            # Any stray byte stops uvicorn's own timer for an idle connection.
            if self.cycle.response_complete and not unsent:
                self._due = now + STALL_SECONDS
        elif self.flow.read_paused:
            self._due = now + STALL_SECONDS
        elif now > self._due and self._receiving:
            self._refuse(408, f"the request stalled for {STALL_SECONDS:g} s, or came too slowly; nothing was done")
        elif now > self._due:
            self.transport.close()
