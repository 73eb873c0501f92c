"""Runs inside a system's environment: `work` is its worker, and `produce` enqueues on the harness's orders.

Orders and answers are JSON lines. adapters/bullmq_node.mjs obeys the same orders.
"""

import asyncio
import importlib
import importlib.util
import itertools
import json
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.adapters import AsyncClient, BlockingClient, Jobs

BATCH = 1000
# Jobs that are only enqueued never run, so any slot will do; this one has a typical number of digits.
_UNRUN = (100_000,)


def _batches(tasks: list[str], first: int, count: int, padding: int, batch: int) -> Iterator[Jobs]:
    extra = ("x" * padding,) if padding else ()
    for start in range(first, first + count, batch):
        slots = range(start, min(start + batch, first + count))
        yield [(tasks[slot % len(tasks)], (slot, *extra)) for slot in slots]


def _check(value: object, slot: int) -> None:
    if value != slot:
        raise ValueError(f"job {slot} returned {value!r}")


class Producer:
    """Each public method is an order."""

    def __init__(self, client: BlockingClient | AsyncClient) -> None:
        self._client = client
        self._threads = ThreadPoolExecutor(64)
        uvloop = importlib.util.find_spec("uvloop") and isinstance(client, AsyncClient)
        factory = importlib.import_module("uvloop").new_event_loop if uvloop else None
        self._run = asyncio.Runner(loop_factory=factory).run
        if isinstance(client, AsyncClient):
            self._run(client.connect())

    def fill(self, tasks: list[str], first: int, count: int, padding: int = 0, batch: int = BATCH) -> None:
        for jobs in _batches(tasks, first, count, padding, batch):
            if isinstance(self._client, AsyncClient):
                self._run(self._client.enqueue_many(jobs))
            else:
                self._client.enqueue_many(jobs)

    def enqueue_bulk(self, task: str, seconds: float) -> tuple[int, float]:
        return self._repeat(lambda: self.fill([task], _UNRUN[0], BATCH), BATCH, seconds)

    def enqueue_bulk_with(self, option: str, seconds: float) -> tuple[int, float]:
        """For our adapter alone. Slots go on rising, because ids and unique keys are made from them."""
        firsts = itertools.count(_UNRUN[0], BATCH)
        return self._repeat(lambda: self._client.fill_with(option, next(firsts), BATCH), BATCH, seconds)

    def enqueue_singly(self, task: str, seconds: float) -> tuple[int, float]:
        client = self._client
        if isinstance(client, AsyncClient):
            return self.enqueue_concurrently(task, seconds, callers=1)
        return self._repeat(lambda: client.enqueue(task, _UNRUN), 1, seconds)

    def enqueue_concurrently(self, task: str, seconds: float, callers: int) -> tuple[int, float]:
        start, counter = time.monotonic(), itertools.count()

        async def call() -> None:
            while time.monotonic() < start + seconds:
                await self._client.aenqueue(task, _UNRUN)
                next(counter)

        async def call_all() -> None:
            await asyncio.gather(*(call() for _ in range(callers)))

        self._run(call_all())
        return next(counter), time.monotonic() - start

    def pace(
        self, task: str, first: int, count: int, rate: float, callers: int, wait: bool
    ) -> tuple[list[float], list[float]]:
        """Enqueue on a fixed schedule; return when each job was sent and when its caller was done.

        A job whose caller was still busy counts as sent when it was due, so a stall is not hidden.
        """
        start = time.monotonic() + 0.01
        sent = [start + index / rate for index in range(count)]
        done = [0.0] * count

        def call(client: BlockingClient, caller: int) -> None:
            for index in range(caller, count, callers):
                if (early := sent[index] - time.monotonic()) > 0:
                    time.sleep(early)
                    sent[index] = time.monotonic()
                handle = client.enqueue(task, (first + index,))
                if wait:
                    _check(client.result(handle), first + index)
                done[index] = time.monotonic()

        async def acall(client: AsyncClient, caller: int) -> None:
            for index in range(caller, count, callers):
                if (early := sent[index] - time.monotonic()) > 0:
                    await asyncio.sleep(early)
                    sent[index] = time.monotonic()
                handle = await client.aenqueue(task, (first + index,))
                if wait:
                    _check(await client.result(handle), first + index)
                done[index] = time.monotonic()

        async def acall_all(client: AsyncClient) -> None:
            await asyncio.gather(*(acall(client, caller) for caller in range(callers)))

        if isinstance(self._client, AsyncClient):
            self._run(acall_all(self._client))
        else:
            list(self._threads.map(call, [self._client] * callers, range(callers)))
        return sent, done

    @staticmethod
    def _repeat(step: Callable[[], object], jobs_a_step: int, seconds: float) -> tuple[int, float]:
        start, count = time.monotonic(), 0
        while (elapsed := time.monotonic() - start) < seconds:
            step()
            count += jobs_a_step
        return count, elapsed


def main(role: str, name: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints must not pass for an answer.
    logging.disable(logging.INFO)  # No peer pays for a log line per job.
    adapter = importlib.import_module(f"benchmarks.adapters.{name}")
    if role == "work":
        adapter.work()
        return
    client = adapter.Client()
    producer = Producer(client)
    for line in sys.stdin:
        order: dict[str, Any] = json.loads(line)
        # An adapter adds orders of its own as methods of its client.
        method = order.pop("order")
        answer = getattr(producer if hasattr(producer, method) else client, method)(**order)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
