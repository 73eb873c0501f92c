"""A loopback TCP proxy that breaks connections on request."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass

from tests.support.servers import HOST


@dataclass(eq=False)
class Link:
    client: socket.socket
    server: socket.socket
    silent: bool = False
    trap: tuple[bytes, threading.Event] | None = None

    def cut(self):
        for sock in (self.client, self.server):
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)


class Proxy:
    """Stands before the server on `port`. It counts connections `accepted`, and replies `dropped` by `drop_reply`."""

    def __init__(self, port):
        self._upstream = (HOST, port)
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://{HOST}:{self.port}/0"
        self.accepted = self.dropped = 0
        self._lock = threading.Lock()
        self._links = set()
        self._traps = []
        self._closing = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self._closing = True
        socket.create_connection((HOST, self.port)).close()  # wakes the acceptor
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def cut(self):
        """Close every connection."""
        with self._lock:
            for link in self._links:
                link.cut()

    def blackhole(self):
        """Silently discard all traffic, even a close, on the connections open now. New ones work."""
        with self._lock:
            for link in self._links:
                link.silent = True

    def drop_reply(self, matching):
        """Let Redis run the next request that holds these bytes, then hang up in place of its reply.

        Returns an Event that is set once that has happened. NOSCRIPT is passed on and does not count,
        since nothing ran. In a pipeline, it is the first reply after the request that is dropped.
        """
        fired = threading.Event()
        with self._lock:
            self._traps.append((matching, fired))
        return fired

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            if self._closing:
                client.close()
                return
            try:
                link = Link(client, socket.create_connection(self._upstream))
            except OSError:
                client.close()
                continue
            for sock in (link.client, link.server):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                self._links.add(link)
                self.accepted += 1
            threading.Thread(target=self._serve, args=(link,), daemon=True).start()

    def _serve(self, link):
        replies = threading.Thread(target=self._pass_replies, args=(link,), daemon=True)
        replies.start()
        self._pass_requests(link)
        replies.join()
        with self._lock:
            self._links.remove(link)
        link.client.close()
        link.server.close()

    def _pass_requests(self, link):
        tail = b""
        with suppress(OSError):
            while data := link.client.recv(1 << 16):
                if not link.silent:
                    self._arm(link, tail, data)
                    tail = data[-1024:]
                    link.server.sendall(data)
        if not link.silent:
            link.cut()

    def _arm(self, link, tail, data):
        with self._lock:
            for trap in self._traps:
                # The bytes may straddle two reads, but must end in this one.
                start = max(len(tail) - len(trap[0]) + 1, 0)
                if link.trap is None and trap[0] in tail[start:] + data:
                    link.trap = trap
                    self._traps.remove(trap)
                    return

    def _pass_replies(self, link):
        with suppress(OSError):
            while data := link.server.recv(1 << 16):
                if link.silent:
                    continue
                if self._spring(link, data):
                    break
                link.client.sendall(data)
        if not link.silent:
            link.cut()

    def _spring(self, link, reply):
        with self._lock:
            trap, link.trap = link.trap, None
            if trap is None:
                return False
            if reply.startswith(b"-NOSCRIPT"):
                self._traps.insert(0, trap)
                return False
            self.dropped += 1
        trap[1].set()
        return True
