"""A backend for Django's Tasks framework. Each of its tasks is declared on the project's Queue."""

import inspect
import os
import socket
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import update_wrapper
from typing import Any
from weakref import WeakSet

from django.utils import timezone
from django.utils.module_loading import autodiscover_modules

from flexiq_redis.client.current import current_job
from flexiq_redis.contrib.django.commit import after_commit, prepare
from flexiq_redis.contrib.django.framework import (
    BaseTaskBackend,
    TaskContext,
    TaskError,
    TaskResultDoesNotExist,
    TaskResultStatus,
    normalize_json,
    signals,
)
from flexiq_redis.contrib.django.project import queue
from flexiq_redis.contrib.django.results import (
    DjangoTask,
    Result,
    class_path,
    local,
    new_result,
    stored_result,
    update,
)
from flexiq_redis.model.errors import InvalidRequest, JobNotFound, Reject
from flexiq_redis.model.ids import made_at
from flexiq_redis.model.job import JobInfo
from flexiq_redis.model.options import JobOptions, check_known
from flexiq_redis.model.units import from_ms

_TASK_OPTIONS = ("MAX_RETRIES", "RETRY", "TIMEOUT", "EXPIRES", "RESULT_TTL", "RETRY_ON", "DONT_RETRY_ON", "ISOLATED")
_OPTIONS = frozenset({*_TASK_OPTIONS, "ENQUEUE_ON_COMMIT", "DATABASE"})
_WHOLE = {"payload": True, "result": True, "history": True}

_declared: dict[str, DjangoTask] = {}
"""Django makes a backend for each thread, so they share this."""
_seen: WeakSet[Callable[..., Any]] = WeakSet()
"""A task from before its module was reloaded may still be enqueued, and must not take its name back."""


class FlexiqBackend(BaseTaskBackend):
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        check_known(self.options, _OPTIONS, f"option of TASKS[{alias!r}]")

    def validate_task(self, task: DjangoTask) -> None:
        """`@task` calls this, so a worker knows the tasks that it has imported, and a job never causes an import."""
        super().validate_task(task)
        name = task.module_path
        if name not in _declared or task.func not in _seen:
            options: Any = {key.lower(): self.options[key] for key in _TASK_OPTIONS if key in self.options}
            queue.task(name=name, queue=task.queue_name, priority=int(task.priority), **options)(self._wrap(task))
            _declared[name] = task
            _seen.add(task.func)

    def enqueue(self, task: DjangoTask, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Result:
        self.validate_task(task)
        result, at = new_result(task, "", args, kwargs), task.run_after
        options: JobOptions = {
            "queue": task.queue_name,
            "priority": int(task.priority),
            "at": timezone.make_aware(at) if at and timezone.is_naive(at) else at,
        }
        job, write = prepare(task.module_path, result.args, result.kwargs, options)
        update(result, id=job.id)

        def send() -> None:
            update(result, enqueued_at=timezone.now())
            write()
            signals.task_enqueued.send(type(self), task_result=result)

        if self.options.get("ENQUEUE_ON_COMMIT", True):
            after_commit(send, self.options.get("DATABASE"))
        else:
            send()
        return result

    def get_result(self, result_id: str) -> Result:
        try:
            job = queue.jobs.get(result_id, **_WHOLE)
        except (JobNotFound, InvalidRequest) as error:
            raise TaskResultDoesNotExist(str(error)) from error
        if job.task not in _declared:
            autodiscover_modules("tasks")
        if job.task not in _declared:
            raise TaskResultDoesNotExist(f"job {job.id} is of {job.task}, which is not a Django task of this project")
        return self._result(job)

    def _result(self, job: JobInfo) -> Result:
        task = _declared[job.task]
        # An operator may have moved the job to a queue, or given it a priority, that Django would refuse.
        queue_name = job.queue if job.queue in (self.queues or [job.queue]) else task.queue_name
        task = replace(task, backend=self.alias, queue_name=queue_name, priority=max(-100, min(job.priority, 100)))
        return stored_result(task, job, queue.codec)

    def _wrap(self, task: DjangoTask) -> Callable[..., Any]:
        """The function that a worker calls. It reads the job from Redis only if it needs its past."""
        sender = type(self)

        def run(*args: Any, **kwargs: Any) -> Any:
            if task.takes_context or current_job.retry_count:
                result = self._result(queue.jobs.get(current_job.id, **_WHOLE))
            else:
                result = _first_attempt(task, args, kwargs)
            signals.task_started.send(sender, task_result=result)
            try:
                value = _succeed(result, task.func(*_context(result), *args, **kwargs))
            except BaseException as error:
                signals.task_finished.send_robust(sender, task_result=_fail(result, error))
                raise
            signals.task_finished.send_robust(sender, task_result=result)
            return value

        async def arun(*args: Any, **kwargs: Any) -> Any:
            if task.takes_context or current_job.retry_count:
                result = self._result(await queue.jobs.aget(current_job.id, **_WHOLE))
            else:
                result = _first_attempt(task, args, kwargs)
            await signals.task_started.asend(sender, task_result=result)
            try:
                value = _succeed(result, await task.func(*_context(result), *args, **kwargs))
            except BaseException as error:
                await signals.task_finished.asend_robust(sender, task_result=_fail(result, error))
                raise
            await signals.task_finished.asend_robust(sender, task_result=result)
            return value

        return update_wrapper(arun if inspect.iscoroutinefunction(task.func) else run, task.func, updated=())


def _context(result: Result) -> list[TaskContext]:
    return [TaskContext(task_result=result)] if result.task.takes_context else []


def _first_attempt(task: DjangoTask, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Result:
    now, made = timezone.now(), made_at(current_job.id)
    return update(
        new_result(task, current_job.id, args, kwargs),
        status=TaskResultStatus("RUNNING"),
        enqueued_at=local(from_ms(made)) if made else None,
        started_at=now,
        last_attempted_at=now,
        worker_ids=[f"{socket.gethostname()}-{os.getpid()}"],
    )


def _succeed(result: Result, returned: Any) -> Any:
    try:
        value = normalize_json(returned)
    except (TypeError, ValueError) as error:
        # Another attempt would repeat the task's effects, only to fail in the same way.
        raise Reject(f"a Django task must return what JSON can hold: {error}") from error
    update(result, status=TaskResultStatus("SUCCESSFUL"), finished_at=timezone.now(), _return_value=value)
    return value


def _fail(result: Result, error: BaseException) -> Result:
    text = "".join(traceback.format_exception(error))
    result.errors.append(TaskError(exception_class_path=class_path(type(error)), traceback=text))
    return update(result, status=TaskResultStatus("FAILED"), finished_at=timezone.now())
