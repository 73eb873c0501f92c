import signal
from typing import Any

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import AsyncIO, Retries
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend

from benchmarks.adapters import (
    KEPT_SECONDS,
    RESULT_TIMEOUT,
    ROOMY_URL,
    SETTINGS,
    TRACED,
    Args,
    BlockingClient,
    bodies,
    traceparent,
)


class Tracing(dramatiq.Middleware):
    def before_enqueue(self, broker: object, message: Any, delay: object) -> None:
        message.options["traceparent"] = traceparent()


_results = Results(backend=RedisBackend(url=ROOMY_URL), result_ttl=KEPT_SECONDS and KEPT_SECONDS * 1000)
broker = RedisBroker(url=ROOMY_URL, middleware=[AsyncIO(), Retries(), _results, *([Tracing()] if TRACED else [])])
dramatiq.set_broker(broker)
tasks = {name: dramatiq.actor(body, actor_name=name, store_results=name == "echo") for name, body in bodies().items()}


def work() -> None:
    broker.emit_after("process_boot")
    worker = dramatiq.Worker(
        broker, worker_threads=SETTINGS["worker_threads"], worker_timeout=SETTINGS["worker_timeout"]
    )
    worker.queue_prefetch = SETTINGS["queue_prefetch"]
    worker.start()
    signal.pause()


class Client(BlockingClient):
    def enqueue(self, task: str, args: Args) -> Any:
        return tasks[task].send(*args)

    def result(self, handle: Any) -> Any:
        return handle.get_result(block=True, timeout=RESULT_TIMEOUT * 1000)
