import asyncio
from collections import defaultdict
from typing import Any

import uvloop
from bullmq import Queue, QueueEvents, Worker
from redis.asyncio import Redis

from benchmarks.adapters import ROOMY_URL, SETTINGS, TRACED, URL, Args, AsyncClient, Jobs, bodies, traceparent


def _options() -> dict[str, Any]:
    options = {"removeOnComplete": SETTINGS["removeOnComplete"]}
    if TRACED:
        options["telemetry"] = {"metadata": traceparent()}
    return options


def _connection() -> Any:
    """Given a URL, BullMQ sends one command at a time over one connection."""
    return Redis.from_url(ROOMY_URL, decode_responses=True, socket_timeout=None) if SETTINGS["pool"] else URL


def work() -> None:
    tasks = bodies()

    async def process(job: Any, token: str) -> Any:
        return await tasks[job.name](*job.data)

    async def run() -> None:
        options = {"connection": _connection(), "concurrency": SETTINGS["concurrency"], "autorun": False}
        await Worker("bench", process, options).run()

    uvloop.run(run())


class Client(AsyncClient):
    async def connect(self) -> None:
        self._queue = Queue("bench", {"connection": _connection()})
        self._events: Any = None
        self._results: dict[str, asyncio.Future[Any]] = defaultdict(asyncio.Future)

    async def aenqueue(self, task: str, args: Args) -> Any:
        if task == "echo" and self._events is None:
            # Only now, as a listener would slow every other measurement.
            self._events = QueueEvents("bench", {"connection": URL, "lastEventId": "0"})
            self._events.on("completed", self._completed)
        return await self._queue.add(task, args, _options())

    async def enqueue_many(self, jobs: Jobs) -> None:
        await self._queue.addBulk([{"name": task, "data": args, "opts": _options()} for task, args in jobs])

    async def result(self, handle: Any) -> Any:
        return await self._results[handle.id]

    def _completed(self, event: dict[str, Any], position: str) -> None:
        self._results[event["jobId"]].set_result(event["returnvalue"])
