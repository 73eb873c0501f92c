import asyncio
import inspect
from collections.abc import Callable
from typing import Any

import uvloop
from saq import Queue, Worker

from benchmarks.adapters import RESULT_POLL, ROOMY_URL, SETTINGS, Args, AsyncClient, bodies


def _task(body: Callable[..., Any]) -> Callable[..., Any]:
    def run(context: object, *, args: Args) -> Any:
        return body(*args)

    async def arun(context: object, *, args: Args) -> Any:
        return await body(*args)

    return arun if inspect.iscoroutinefunction(body) else run


def work() -> None:
    async def run() -> None:
        tasks = [(name, _task(body)) for name, body in bodies().items()]
        await Worker(Queue.from_url(ROOMY_URL), tasks, **SETTINGS).start()

    uvloop.run(run())


class Client(AsyncClient):
    async def connect(self) -> None:
        self._queue = Queue.from_url(ROOMY_URL)
        await self._queue.connect()

    async def aenqueue(self, task: str, args: Args) -> Any:
        return await self._queue.enqueue(task, args=args, ttl=60 if task == "echo" else -1)

    async def result(self, handle: Any) -> Any:
        # SAQ's own `apply` polls too, but sleeps once more after it has the result.
        while not handle.completed:
            await asyncio.sleep(RESULT_POLL)
            await handle.refresh()
        return handle.result
