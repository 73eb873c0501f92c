"""The worker's log lines. Whatever is logged while a job runs names that job."""

import logging
from datetime import UTC, datetime
from typing import Any

import orjson

from flexiq_redis.client.current import RunningJob, running
from flexiq_redis.model.units import format_instant, printable
from flexiq_redis.worker.config import WorkerConfig

log = logging.getLogger("flexiq.worker")

_JOB_FIELDS = ("job_id", "task", "queue", "attempt")


def about(job: RunningJob) -> dict[str, Any]:
    """The `extra` of a record about a job."""
    return dict(zip(_JOB_FIELDS, (job.id, job.task, job.queue, job.retry_count), strict=True))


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
            texts["exception"] = self.formatException(record.exc_info)
        fields = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
        }
        clean = {name: text.encode(errors="backslashreplace").decode() for name, text in texts.items()}
        return orjson.dumps(fields | _job_of(record) | clean).decode()


def set_up(config: WorkerConfig) -> None:
    """Call it once the app has been imported, and so has had its chance to set logging up itself."""
    level = config.log_level.upper()
    log.setLevel(level)
    log.disabled = False  # dictConfig disables the loggers that existed before it
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if config.log_format == "json" else TextFormatter())
    logging.basicConfig(handlers=[handler], level=level, force=config.log_format is not None)
