"""Waits for one socket, in a way that lets other greenlets run if gevent or eventlet has patched the process."""

import select
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType

Poll = Callable[[float], Sequence[object]]
"""Waits up to so many milliseconds, and gives something if the socket is ready."""


def is_patched() -> bool:
    return type(select.select) is not BuiltinFunctionType


def poller(descriptor: int, *, write: bool = False) -> Poll:
    if is_patched():  # eventlet has no `poll`, and neither one's `select` blocks the thread
        watched = [descriptor]
        if write:
            return lambda ms: select.select([], watched, [], ms / 1000)[1]
        return lambda ms: select.select(watched, [], [], ms / 1000)[0]
    poll = select.poll()
    poll.register(descriptor, select.POLLOUT if write else select.POLLIN)
    return poll.poll
