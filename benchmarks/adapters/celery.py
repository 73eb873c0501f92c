import os
from typing import Any

from celery import Celery

from benchmarks.adapters import (
    KEPT_SECONDS,
    RESULT_TIMEOUT,
    SETTINGS,
    TRACED,
    URL,
    Args,
    BlockingClient,
    Jobs,
    become,
    bodies,
    traceparent,
)

# A producer with a backend subscribes to each job's result, which no other system's does unless it waits for one.
_UNREAD = KEPT_SECONDS and os.environ["BENCH_ROLE"] == "produce"
app = Celery("bench", broker=URL, backend=None if _UNREAD else URL)
app.conf.update({name: value for name, value in SETTINGS.items() if name.startswith(("task_", "worker_"))})
if KEPT_SECONDS:
    app.conf.result_expires = KEPT_SECONDS
tasks = {name: app.task(name=name, ignore_result=name != "echo")(body) for name, body in bodies().items()}


def work() -> None:
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=ERROR"]
    become("celery", "--app", f"{__name__}:app", "worker", "--pool", SETTINGS["pool"], *quiet)


class Client(BlockingClient):
    def enqueue(self, task: str, args: Args) -> Any:
        return tasks[task].apply_async(args)

    def enqueue_many(self, jobs: Jobs) -> None:
        with app.producer_or_acquire() as producer:
            for task, args in jobs:
                headers = {"traceparent": traceparent()} if TRACED else None
                tasks[task].apply_async(args, producer=producer, headers=headers)

    def result(self, handle: Any) -> Any:
        return handle.get(timeout=RESULT_TIMEOUT)
