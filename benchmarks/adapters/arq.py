from collections.abc import Callable
from typing import Any

import uvloop
from arq import Worker, create_pool, func
from arq.connections import RedisSettings

from benchmarks.adapters import RESULT_POLL, RESULT_TIMEOUT, SETTINGS, URL, Args, AsyncClient, bodies


def _task(name: str, body: Callable[..., Any]) -> Any:
    async def run(context: object, *args: object) -> Any:
        return await body(*args)

    return func(run, name=name, keep_result=60 if name == "echo" else 0)


def work() -> None:
    async def run() -> None:
        tasks = [_task(name, body) for name, body in bodies().items()]
        await Worker(tasks, redis_settings=RedisSettings.from_dsn(URL), **SETTINGS).async_run()

    uvloop.run(run())


class Client(AsyncClient):
    async def connect(self) -> None:
        self._pool = await create_pool(RedisSettings.from_dsn(URL))

    async def aenqueue(self, task: str, args: Args) -> Any:
        return await self._pool.enqueue_job(task, *args)

    async def result(self, handle: Any) -> Any:
        return await handle.result(timeout=RESULT_TIMEOUT, poll_delay=RESULT_POLL)
