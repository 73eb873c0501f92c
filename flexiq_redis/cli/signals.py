"""Ending in good order on Ctrl-C or SIGTERM."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType


@contextmanager
def _handling(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def interrupted_by_sigterm() -> AbstractContextManager[None]:
    """SIGTERM raises KeyboardInterrupt too."""
    return _handling(signal.default_int_handler)


@contextmanager
def undisturbed() -> Iterator[None]:
    """Holds one signal back until the block has ended. A second is not held."""
    asked: list[int] = []

    def hold(number: int, _frame: FrameType | None) -> None:
        if asked:
            raise KeyboardInterrupt
        asked.append(number)

    with _handling(hold):
        yield
    if asked:
        raise KeyboardInterrupt
