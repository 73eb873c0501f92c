import os
import time
from typing import Any

import flexiq_redis
from benchmarks.adapters import (
    RESULT_TIMEOUT,
    SETTINGS,
    URL,
    Args,
    BlockingClient,
    Jobs,
    become,
    bodies,
)

queue = flexiq_redis.Queue(URL)
tasks = {name: queue.task(name=name)(body) for name, body in bodies().items()}
if "rate_limit" in SETTINGS:
    queue.task(name="throttled", rate_limit=SETTINGS["rate_limit"])(bodies()["noop_sync"])


@queue.task(name="step")
def step(previous: int = 0) -> int:
    return previous + 1


@queue.task(name="total")
def total(numbers: list[int]) -> int:
    return sum(numbers)


def work() -> None:
    os.environ["FLEXIQ_REDIS_URL"] = URL
    flags = ["--concurrency", str(SETTINGS["concurrency"])] if "concurrency" in SETTINGS else []
    become("flexiq_redis", "worker", "--app", f"{__name__}:queue", *flags)


class Client(BlockingClient):
    def enqueue(self, task: str, args: Args) -> Any:
        return tasks[task].delay(*args)

    async def aenqueue(self, task: str, args: Args) -> Any:
        return await tasks[task].adelay(*args)

    def enqueue_many(self, jobs: Jobs) -> None:
        first = jobs[0][0]
        items = [args if task == first else flexiq_redis.JobSpec(args, task=task) for task, args in jobs]
        queue.enqueue_many(tasks.get(first, first), items)

    def result(self, handle: Any) -> Any:
        return handle.result(timeout=RESULT_TIMEOUT)

    def fill_keyed(self, first: int, count: int, keys: int) -> None:
        specs = (
            flexiq_redis.JobSpec(args=(slot,), kwargs={}, options={"concurrency_key": f"key{slot % keys}"})
            for slot in range(first, first + count)
        )
        queue.enqueue_many(tasks["noop_sync"], specs)

    def enqueue_delayed(self, first: int, count: int, rate: float, delay: float) -> list[float]:
        """Return when each job is due."""
        due = []
        for slot in range(first, first + count):
            due.append(time.monotonic() + delay)
            tasks["noop_sync"].apply_async((slot,), delay=delay)
            time.sleep(1 / rate)
        return due

    def run_chain(self, steps: int) -> float:
        """Return the seconds from building the chain to having its result."""
        start = time.monotonic()
        value = flexiq_redis.chain(*[step.s() for _ in range(steps)]).delay().result(timeout=30)
        if value != steps:
            raise ValueError(f"a chain of {steps} steps returned {value!r}")
        return time.monotonic() - start
