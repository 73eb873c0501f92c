from typing import Any

from celery import Celery

from benchmarks.adapters import RESULT_TIMEOUT, SETTINGS, URL, Args, BlockingClient, Jobs, become, bodies

app = Celery("bench", broker=URL, backend=URL)
app.conf.update({name: value for name, value in SETTINGS.items() if name != "pool"})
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
                tasks[task].apply_async(args, producer=producer)

    def result(self, handle: Any) -> Any:
        return handle.get(timeout=RESULT_TIMEOUT)
