"""Runs operations in this process, against Redis."""

from collections.abc import Generator
from contextlib import closing
from typing import Any

from flexiq_redis.api.dispatch import Dispatcher
from flexiq_redis.api.encoding import encode
from flexiq_redis.api.registry import find
from flexiq_redis.api.wire import Document
from flexiq_redis.queue import Queue
from flexiq_redis.store.plan import Plan


class Direct:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def _plan(self, name: str, params: Document) -> Plan[Any]:
        operation = find(name)
        return Dispatcher(self._queue).dispatch(operation, operation.parse(params), token=None)

    def call(self, name: str, params: Document) -> Document:
        return encode(self._queue.core.transport.run(self._plan(name, params)))

    def stream(self, name: str, params: Document) -> Generator[Document, None, None]:
        with closing(self._queue.core.transport.stream(self._plan(name, params))) as answers:
            yield from map(encode, answers)

    def close(self) -> None:
        self._queue.close()
