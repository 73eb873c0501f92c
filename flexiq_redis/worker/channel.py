"""JSON messages between two of a worker's processes."""

import os
from multiprocessing.connection import Connection
from select import POLLIN, POLLOUT, poll
from typing import Any

from orjson import dumps, loads

BYTES = "latin-1"
"""Carries bytes in JSON unchanged."""


def await_any(descriptors: list[int], seconds: float | None, event: int = POLLIN) -> list[int]:
    poller = poll()
    for descriptor in descriptors:
        poller.register(descriptor, event)
    return [descriptor for descriptor, _ in poller.poll(None if seconds is None else seconds * 1000)]


class Channel:
    """EOFError or OSError says that the other process is gone."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._connection = Connection(descriptor)
        self.fileno = self._connection.fileno
        self.close = self._connection.close

    def readable(self, seconds: float = 0) -> bool:
        return bool(await_any([self.fileno()], seconds))

    def writable(self) -> bool:
        return bool(await_any([self.fileno()], 0, POLLOUT))

    def send(self, message: Any) -> None:
        self._connection.send_bytes(dumps(message))

    def receive(self) -> Any:
        return loads(self._connection.recv_bytes())
