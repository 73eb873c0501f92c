"""How commands reach the operations of `flexiq_redis.api`."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Protocol

from flexiq_redis.api.wire import Document

if TYPE_CHECKING:
    from flexiq_redis.client.queue import Queue


class Backend(Protocol):
    """Parameters and answers are JSON, as they are over HTTP. A refusal raises FlexiqError."""

    def call(self, name: str, params: Document) -> Document: ...

    def stream(self, name: str, params: Document) -> Generator[Document, None, object]: ...

    def close(self) -> None: ...


class Direct:
    """Runs operations in this process, against Redis."""

    def __init__(self, queue: "Queue") -> None:
        from flexiq_redis.api.registry import find

        self._queue, self._find = queue, find

    def call(self, name: str, params: Document) -> Document:
        operation = self._find(name)
        answer: Document = self._queue.core.transport.run(operation.handler(self._queue, operation.parse(params)))
        return answer

    def stream(self, name: str, params: Document) -> Generator[Document, None, object]:
        operation = self._find(name)
        return self._queue.core.transport.stream(operation.handler(self._queue, operation.parse(params)))

    def close(self) -> None:
        self._queue.close()
