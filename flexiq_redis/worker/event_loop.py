"""The event loop of a child's async tasks, and the threads that they start with `asyncio.to_thread`."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import Any, ParamSpec, TypeVar

from flexiq_redis.client.current import RunningJob, running

P = ParamSpec("P")
T = TypeVar("T")


class _Threads(ThreadPoolExecutor):
    """The loop's default executor, which knows whose call each thread is running."""

    def __init__(self, count: int) -> None:
        super().__init__(count, "flexiq-to-thread")
        self.calls: dict[Future[Any], RunningJob | None] = {}
        self.owners: dict[int, RunningJob | None] = {}

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        job = running.get()

        def call() -> T:
            self.owners[thread := threading.get_ident()] = job
            try:
                return function(*args, **kwargs)
            finally:
                del self.owners[thread]

        future = super().submit(call)
        self.calls[future] = job
        future.add_done_callback(self.calls.pop)
        return future


class EventLoop:
    """It starts on first use."""

    def __init__(self, most_jobs: int) -> None:
        self.thread: int | None = None
        self._threads = _Threads(32 + 2 * most_jobs)
        self._starting = threading.Lock()

    @cached_property
    def loop(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self.thread is None:
                self._loop = asyncio.new_event_loop()
                self._loop.set_default_executor(self._threads)
                (thread := threading.Thread(target=self._keep_running, name="flexiq-loop", daemon=True)).start()
                self.thread = thread.ident
            return self._loop

    def _keep_running(self) -> None:
        asyncio.set_event_loop(self._loop)
        while True:  # a job may stop the loop, or raise SystemExit in a task of its own
            with suppress(BaseException):
                self._loop.run_forever()

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """For another thread, which waits meanwhile."""
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def threads_of(self, job: RunningJob) -> list[int]:
        return [thread for thread, owner in list(self._threads.owners.items()) if owner is job]

    def has_calls(self, job: RunningJob) -> bool:
        """Whether the job's `to_thread` calls go on. Cancelling its task does not stop them."""
        return job in list(self._threads.calls.values())
