from typing import Any

from redis import Redis
from rq import Queue, SimpleWorker

from benchmarks.adapters import RESULT_TIMEOUT, SETTINGS, URL, Args, BlockingClient, Jobs, bodies

# RQ finds a task by its import path.
globals().update(bodies())
queue = Queue(connection=Redis.from_url(URL))


def work() -> None:
    SimpleWorker([queue], connection=queue.connection, log_job_description=False).work(logging_level="ERROR")


class Client(BlockingClient):
    def enqueue(self, task: str, args: Args) -> Any:
        result_ttl = 500 if task == "echo" else SETTINGS["result_ttl"]
        return queue.enqueue_call(f"{__name__}.{task}", args, result_ttl=result_ttl)

    def enqueue_many(self, jobs: Jobs) -> None:
        ttl = SETTINGS["result_ttl"]
        queue.enqueue_many([Queue.prepare_data(f"{__name__}.{task}", args, result_ttl=ttl) for task, args in jobs])

    def result(self, handle: Any) -> Any:
        return handle.latest_result(timeout=RESULT_TIMEOUT).return_value
