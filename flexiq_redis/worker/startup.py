"""What every process that runs tasks does first."""

import fcntl
import inspect
import os
import signal
import termios
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from flexiq_redis.client.current import current_worker
from flexiq_redis.transport.runner import Transport
from flexiq_redis.worker import forks
from flexiq_redis.worker.channel import Channel
from flexiq_redis.worker.config import WorkerConfig
from flexiq_redis.worker.footprint import Footprint, refuse_green_threads

_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def begin(descriptor: int, *, isolated: bool) -> tuple[Channel, WorkerConfig, str]:
    """Returns the channel to the process that asked for this one, the worker's settings, and the lease."""
    _leave_signals_to_supervisor()
    # Blocked across a fork, or one sent at once would meet the inherited handler.
    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS),
        after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS),
        after_in_child=_heed_signals,
    )
    os.register_at_fork(after_in_child=forks.mark_copy)
    # This group is in the terminal's background, so a program that prompted there would suspend all of it.
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        fcntl.ioctl(terminal, termios.TIOCNOTTY)
    channel = Channel(descriptor)
    message = channel.receive()
    Transport.draining = True
    current_worker.enter(message["index"], isolated=isolated)
    return channel, WorkerConfig.from_message(message), message["lease"]


def first_message(config: WorkerConfig, lease: str, index: int) -> dict[str, Any]:
    return config.to_message() | {"lease": lease, "index": index}


def settle_in(footprint: Footprint | None = None) -> None:
    """Call it when the app and its start hooks have had their turn."""
    refuse_green_threads()
    _leave_signals_to_supervisor()
    if footprint:
        footprint.settle_in()


def _leave_signals_to_supervisor() -> None:
    """A service manager may signal every process. What a task starts, by exec or by fork, still heeds them."""
    for number in _STOPS:
        signal.signal(number, lambda *_: None)


def _heed_signals() -> None:
    for number in _STOPS:
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)


def run_hooks(hooks: list[Callable[[], object]], run_async: Callable[[Any], object]) -> None:
    for hook in hooks:
        if inspect.iscoroutine(pending := hook()):
            run_async(pending)
