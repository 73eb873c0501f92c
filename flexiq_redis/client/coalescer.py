"""Sends together what coroutines submit while a request is in flight. None of them waits for company."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from contextvars import Context
from functools import partial
from typing import Generic, TypeVar

from flexiq_redis.model.errors import RedisUnavailable

Item = TypeVar("Item")
Result = TypeVar("Result")
_Key = tuple[asyncio.AbstractEventLoop, Hashable]

_serving: set[asyncio.Task[None]] = set()
"""The event loop keeps only weak references to its tasks."""


class Coalescer(Generic[Item, Result]):
    """`take` picks as many items as one request holds, from the front. `send` gives a result for each of those."""

    def __init__(
        self,
        take: Callable[[Iterable[Item]], Sequence[Item]],
        send: Callable[[Sequence[Item]], Awaitable[Sequence[Result]]],
    ) -> None:
        self._take, self._send = take, send
        self._waiting: dict[_Key, list[tuple[Item, asyncio.Future[Result]]]] = {}
        self._crowded = False
        """Whether the last request was shared, so that the next is likely to be."""

    def submit(self, item: Item, group: Hashable = None) -> Awaitable[Result]:
        """Await it at once. Items go in the order that they came, and only with those of their own group."""
        loop = asyncio.get_running_loop()
        key = loop, group
        if (waiting := self._waiting.get(key)) is None:
            waiting = self._waiting[key] = []
            if not self._crowded:
                return self._lead(key, item)
            self._start_serving(key)
        future: asyncio.Future[Result] = loop.create_future()
        waiting.append((item, future))
        return future

    async def _lead(self, key: _Key, item: Item) -> Result:
        """A lone caller does its own sending, as a task and a future would cost as much as the request."""
        waiting = self._waiting[key]
        try:
            # Coroutines that are ready may join. This also keeps a loop of quick requests from starving the others.
            await asyncio.sleep(0)
            if not waiting:
                return (await self._send((item,)))[0]
            # A shared request goes from a task, so that cancelling this caller does not cut off the others.
            future: asyncio.Future[Result] = key[0].create_future()
            waiting.insert(0, (item, future))
        except RedisUnavailable as error:
            self._fail(key, len(waiting), error)
            raise
        finally:
            if waiting and not all(theirs.done() for _, theirs in waiting):
                self._start_serving(key)
            else:
                del self._waiting[key]
        return await future

    def _start_serving(self, key: _Key) -> None:
        _serving.add(task := key[0].create_task(self._serve(key), context=Context()))
        task.add_done_callback(partial(self._dismiss, key))

    async def _serve(self, key: _Key) -> None:
        waiting = self._waiting[key]
        while waiting:
            items = self._take(item for item, _ in waiting)
            self._crowded = len(items) > 1
            try:
                results = await self._send(items)
            except Exception as error:
                # With Redis away, those behind would each wait out a deadline of their own.
                self._fail(key, len(waiting if isinstance(error, RedisUnavailable) else items), error)
                continue
            for (_, future), result in zip(waiting, results, strict=False):
                if not future.done():
                    future.set_result(result)
            del waiting[: len(items)]
        del self._waiting[key]

    def _fail(self, key: _Key, count: int, error: Exception) -> None:
        waiting = self._waiting[key]
        for _, future in waiting[:count]:
            if not future.done():
                future.set_exception(error)
        del waiting[:count]

    def _dismiss(self, key: _Key, task: asyncio.Task[None]) -> None:
        _serving.discard(task)
        if task.cancelled():
            for _, future in self._waiting.pop(key):
                future.cancel()
