from typing import Any

from taskiq import TaskiqMiddleware
from taskiq.serializers import ORJSONSerializer
from taskiq_redis import ListQueueBroker, RedisAsyncResultBackend, RedisStreamBroker

from benchmarks.adapters import (
    KEPT_SECONDS,
    RESULT_POLL,
    RESULT_TIMEOUT,
    ROOMY_URL,
    SETTINGS,
    TRACED,
    Args,
    AsyncClient,
    become,
    bodies,
    traceparent,
)


class Tracing(TaskiqMiddleware):
    def pre_send(self, message: Any) -> Any:
        message.labels["traceparent"] = traceparent()
        return message


if SETTINGS["broker"] == "list":
    broker = ListQueueBroker(ROOMY_URL)
else:
    # The group starts at "0" so that it sees jobs enqueued before the first worker.
    broker = RedisStreamBroker(ROOMY_URL, consumer_id="0", maxlen=SETTINGS.get("maxlen"))
broker = broker.with_serializer(ORJSONSerializer())
if SETTINGS["result_backend"]:
    broker = broker.with_result_backend(RedisAsyncResultBackend(ROOMY_URL, result_ex_time=KEPT_SECONDS))
if TRACED:
    broker = broker.with_middlewares(Tracing())
tasks = {name: broker.register_task(body, task_name=name) for name, body in bodies().items()}


def work() -> None:
    flags = [f"--{name}={SETTINGS[name]}" for name in ("max-async-tasks", "max-prefetch")]
    become("taskiq", "worker", f"{__name__}:broker", "--workers=1", "--no-parse", "--log-level=ERROR", *flags)


class Client(AsyncClient):
    async def connect(self) -> None:
        await broker.startup()
        self._results = RedisAsyncResultBackend(ROOMY_URL)

    async def aenqueue(self, task: str, args: Args) -> Any:
        return await tasks[task].kiq(*args)

    async def result(self, handle: Any) -> Any:
        handle.result_backend = self._results
        return (await handle.wait_result(check_interval=RESULT_POLL, timeout=RESULT_TIMEOUT)).return_value
