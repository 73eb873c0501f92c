from typing import Any

from flexiq import Queue

from benchmarks.adapters import (
    RESULT_POLL,
    RESULT_TIMEOUT,
    SETTINGS,
    URL,
    Args,
    BlockingClient,
    Jobs,
    bodies,
)

queue = Queue(backend="redis", db_url=URL, **SETTINGS)
tasks = {name: queue.task(name=name)(body) for name, body in bodies().items()}


def work() -> None:
    queue.run_worker()


class Client(BlockingClient):
    def enqueue(self, task: str, args: Args) -> Any:
        return tasks[task].delay(*args)

    async def aenqueue(self, task: str, args: Args) -> Any:
        return await queue.aenqueue(task_name=task, args=args)

    def enqueue_many(self, jobs: Jobs) -> None:
        batches: dict[str, list[Args]] = {}
        for task, args in jobs:
            batches.setdefault(task, []).append(args)
        for task, batch in batches.items():
            queue.enqueue_many(task, batch)

    def result(self, handle: Any) -> Any:
        return handle.result(timeout=RESULT_TIMEOUT, poll_interval=RESULT_POLL, max_poll_interval=RESULT_POLL)
