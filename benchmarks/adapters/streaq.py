import asyncio
from typing import Any

from streaq import Worker

from benchmarks.adapters import RESULT_TIMEOUT, SETTINGS, URL, Args, AsyncClient, Jobs, bodies

worker = Worker(URL, anyio_kwargs={"use_uvloop": True}, **SETTINGS)
tasks = {
    name: worker.task(name=name, silent=True, ttl=60 if name == "echo" else 0)(body) for name, body in bodies().items()
}


def work() -> None:
    worker.run_sync()


class Client(AsyncClient):
    async def connect(self) -> None:
        # The worker's context owns a task group, so one task has to hold it open.
        async def hold() -> None:
            async with worker:
                connected.set()
                await asyncio.Event().wait()

        connected = asyncio.Event()
        self._holder = asyncio.create_task(hold())
        await connected.wait()

    async def aenqueue(self, task: str, args: Args) -> Any:
        return await tasks[task].enqueue(*args)

    async def enqueue_many(self, jobs: Jobs) -> None:
        await worker.enqueue_many([tasks[task].enqueue(*args) for task, args in jobs])

    async def result(self, handle: Any) -> Any:
        return (await handle.result(timeout=RESULT_TIMEOUT)).result
