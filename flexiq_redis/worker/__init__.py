"""Runs jobs: a supervisor, and the child processes that hold task code."""

from flexiq_redis.worker.config import WorkerConfig
from flexiq_redis.worker.supervisor import Worker

__all__ = ["Worker", "WorkerConfig"]
