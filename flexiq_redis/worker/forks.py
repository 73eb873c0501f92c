"""A task's `os.fork` copies the worker too. The copy must end where the task does, and not go on to other jobs."""

import os
import sys
from contextlib import suppress
from typing import NoReturn

from flexiq_redis.client.current import running
from flexiq_redis.worker import failures
from flexiq_redis.worker.held import HeldJob, Stop


def mark_copy() -> None:
    """In the new process. Marking its job as stopped spares ordinary jobs a check of their own."""
    if isinstance(job := running.get(), HeldJob):
        job.stop = Stop("fork", put_off=True)
        job.kind.host.lender = None  # the slot is the original's


def leave_if_copy(job: HeldJob, error: BaseException | None = None) -> None:
    if job.stop and job.stop.why == "fork":
        _exit(error)


def _exit(error: BaseException | None) -> NoReturn:
    """With the status that a script would have."""
    status = 1
    with suppress(BaseException):
        code = error.code if isinstance(error, SystemExit) else error
        if code is None or isinstance(code, int):
            status = (code or 0) % 256
        else:
            text = failures.describe(code, failures.frames_of(code)) if isinstance(code, BaseException) else code
            print(text, file=sys.stderr)
    os._exit(status)
