"""The worker's log lines. Whatever is logged while a job runs names that job."""

import logging
import threading
from contextlib import suppress
from datetime import UTC, datetime
from queue import Empty, SimpleQueue
from types import TracebackType
from typing import Any

import orjson

from flexiq_redis.client.current import RunningJob, running
from flexiq_redis.model.units import format_instant, printable
from flexiq_redis.worker import failures
from flexiq_redis.worker.config import WorkerConfig

log = logging.getLogger("flexiq.worker")

_JOB_FIELDS = ("job_id", "task", "queue", "attempt")
_MAX_WAITING = 20_000
_MAX_MESSAGE = 2000

ExcInfo = tuple[type[BaseException], BaseException, TracebackType | None]
_waiting: SimpleQueue[Any] = SimpleQueue()
_dropped: list[None] = []


def about(job: RunningJob) -> dict[str, Any]:
    """The `extra` of a record about a job."""
    return dict(zip(_JOB_FIELDS, (job.id, job.task, job.queue, job.retry_count), strict=True))


def about_job(level: int, job: RunningJob, message: str, error: ExcInfo | None = None, text: str = "") -> None:
    """`text` is the error as it should be shown. Neither the error nor the app's handlers can make this raise."""
    with suppress(BaseException):
        if log.isEnabledFor(level):
            arguments = (job.task, job.id, message[:_MAX_MESSAGE])
            record = log.makeRecord(log.name, level, __file__, 0, "%s %s %s", arguments, error, extra=about(job))
            record.exc_text = text.removesuffix("\n") or None
            log.handle(record)


def about_error(job: RunningJob, message: str, error: BaseException) -> None:
    frames = failures.frames_of(error)
    about_job(logging.ERROR, job, message, (type(error), error, frames), failures.describe(error, frames))


def later(level: int, message: str, *arguments: object, job: RunningJob | None = None) -> None:
    """For a child's own threads. A task may hold logging's locks, so another thread writes the line."""
    if _waiting.qsize() < _MAX_WAITING:
        _waiting.put((level, message % arguments if arguments else message, job))
    else:
        _dropped.append(None)


def _write_waiting() -> None:
    while True:
        _write(_waiting.get())
        if _dropped and _waiting.empty():
            _write((logging.WARNING, f"{len(_dropped)} lines were dropped, as the log could not keep up", None))
            _dropped.clear()


def _write(entry: Any) -> None:
    if isinstance(entry, SimpleQueue):
        return entry.put(None)
    level, message, job = entry
    if job:
        return about_job(level, job, message)
    with suppress(BaseException):
        log.log(level, "%s", message)


def start_writer() -> None:
    threading.Thread(target=_write_waiting, name="flexiq-log", daemon=True).start()


def flush(seconds: float) -> None:
    """Waits a while for the lines that `later` was given."""
    written: SimpleQueue[None] = SimpleQueue()
    _waiting.put(written)
    with suppress(Empty):
        written.get(timeout=seconds)


def _job_of(record: logging.LogRecord) -> dict[str, Any]:
    if record.name == log.name and hasattr(record, "job_id"):
        return {name: getattr(record, name) for name in _JOB_FIELDS}
    return about(job) if (job := running.get()) else {}


def _time(record: logging.LogRecord) -> str:
    return format_instant(datetime.fromtimestamp(record.created, UTC))


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # The worker's own messages name their job, so that they do under any formatter.
        job = {} if record.name == log.name else _job_of(record)
        prefix = f"{job['task']} {job['job_id']}: " if job else ""
        first, *rest = map(printable, (prefix + super().format(record)).split("\n"))
        return "\n  ".join([f"{_time(record)} {record.levelname:<7} {first}", *rest])


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        texts = {"message": record.getMessage()}
        if record.exc_info:
            texts["exception"] = record.exc_text or self.formatException(record.exc_info)
        fields = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
        }
        clean = {name: text.encode(errors="backslashreplace").decode() for name, text in texts.items()}
        return orjson.dumps(fields | _job_of(record) | clean).decode()


def set_up(config: WorkerConfig) -> None:
    """In a process that imports the app, call it once that has been imported and may have set logging up."""
    level = config.log_level.upper()
    log.setLevel(level)
    log.disabled = False  # dictConfig disables the loggers that existed before it
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if config.log_format == "json" else TextFormatter())
    logging.basicConfig(handlers=[handler], level=level, force=config.log_format is not None)
