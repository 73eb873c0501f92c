from typing import Any

from huey import RedisHuey

from benchmarks.adapters import RESULT_TIMEOUT, ROOMY_URL, SETTINGS, Args, BlockingClient, bodies

huey = RedisHuey("bench", url=ROOMY_URL, notify_result=SETTINGS["notify_result"])
tasks = {name: huey.task(name=name)(body) for name, body in bodies().items()}


def work() -> None:
    huey.create_consumer(workers=SETTINGS["workers"], worker_type="thread", periodic=False).run()


class Client(BlockingClient):
    def enqueue(self, task: str, args: Args) -> Any:
        return tasks[task](*args)

    def result(self, handle: Any) -> Any:
        return handle.get(blocking=True, timeout=RESULT_TIMEOUT)
