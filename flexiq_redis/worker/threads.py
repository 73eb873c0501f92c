"""The threads that async tasks start with `asyncio.to_thread`. Cancelling a task does not stop them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

from flexiq_redis.client.current import RunningJob, running

P = ParamSpec("P")
T = TypeVar("T")


class LoopThreads(ThreadPoolExecutor):
    """The event loop's default executor, which knows whose call each thread is running."""

    def __init__(self, slots: int) -> None:
        super().__init__(32 + 2 * slots, "flexiq-to-thread")
        self._owners: dict[Future[Any], RunningJob | None] = {}

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future = super().submit(function, *args, **kwargs)
        self._owners[future] = running.get()
        future.add_done_callback(self._owners.pop)
        return future

    async def outlast(self, job: RunningJob) -> None:
        """Waits for a stopped job's calls. If they go on, its slot shows as stuck and the process is replaced."""
        if calls := [asyncio.wrap_future(future) for future, owner in list(self._owners.items()) if owner is job]:
            await asyncio.gather(*calls, return_exceptions=True)
