"""No queue at all: LPUSH and BLPOP on bare connections, with nothing acknowledged or recorded."""

import threading
from typing import Any

import orjson
import redis

from benchmarks.adapters import RESULT_TIMEOUT, URL, Args, BlockingClient, Jobs, bodies


class _Connection(threading.local):
    def __init__(self) -> None:
        self._connection: Any = redis.ConnectionPool.from_url(URL, socket_timeout=None).make_connection()

    def call(self, *command: object) -> Any:
        self._connection.send_command(*command)
        return self._connection.read_response()


_redis = _Connection()


def work() -> None:
    tasks = bodies()
    while True:
        task, args = orjson.loads(_redis.call("BLPOP", "jobs", 0)[1])
        if (value := tasks[task](*args)) is not None:
            _redis.call("LPUSH", f"result:{args[0]}", value)


class Client(BlockingClient):
    def enqueue(self, task: str, args: Args) -> Any:
        _redis.call("LPUSH", "jobs", orjson.dumps((task, args)))
        return args[0]

    def enqueue_many(self, jobs: Jobs) -> None:
        _redis.call("LPUSH", "jobs", *map(orjson.dumps, jobs))

    def result(self, handle: Any) -> Any:
        return int(_redis.call("BLPOP", f"result:{handle}", RESULT_TIMEOUT)[1])
