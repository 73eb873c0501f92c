"""How commands reach the operations of `flexiq_redis.api`: directly, or through a server."""

from collections.abc import Generator
from typing import Protocol

from flexiq_redis.api.wire import Document


class Backend(Protocol):
    """Parameters and answers are JSON, as they are over HTTP. A refusal raises FlexiqError."""

    def call(self, name: str, params: Document) -> Document: ...

    def stream(self, name: str, params: Document) -> Generator[Document, None, object]: ...

    def close(self) -> None: ...
