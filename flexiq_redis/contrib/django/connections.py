"""Treats database connections around a job as Django does around a request."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async
from django import db

from flexiq_redis.client.current import RunningJob
from flexiq_redis.client.hooks import Middleware
from flexiq_redis.model.errors import JobTimeout
from flexiq_redis.queue import Queue


def _with_own_thread(function: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """The ORM's async calls run on a thread. Left alone, every job would share one, and its connection."""

    @wraps(function)
    async def run(*args: Any, **kwargs: Any) -> Any:
        async with ThreadSensitiveContext() as context:
            try:
                return await function(*args, **kwargs)
            finally:
                if context in SyncToAsync.context_to_thread_executor:  # else the job never needed the thread
                    await sync_to_async(db.connections.close_all)()

    return run


class Tidy(Middleware):
    """Acts only in a worker: a job run inline shares the connection, and the transaction, of its test."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._in_worker = False

    def on_worker_start(self) -> None:
        self._in_worker = True
        db.connections.close_all()  # any that importing the project opened
        for task in set(self._queue.registry.values()):
            if task.is_async:
                task.function = _with_own_thread(task.function)

    def on_start(self, job: RunningJob) -> None:
        if self._in_worker:
            db.reset_queries()
            db.close_old_connections()

    def on_outcome(self, job: RunningJob, result: Any, error: BaseException | None) -> None:
        if not self._in_worker:
            return
        if isinstance(error, JobTimeout):  # it may have been stopped half-way through a query
            db.connections.close_all()
        else:
            db.close_old_connections()
