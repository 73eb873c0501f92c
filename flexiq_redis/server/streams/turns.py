"""Streams write in turns, which together take a bounded part of the event loop's time."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from time import perf_counter

_SHARE, _CROWD_SHARE = 1 / 3, 1 / 6
_CROWD = 100
"""With this many in line, more time would not let them keep up, and their callers and tokens cost time besides."""
_AT_ONCE = 4
_SHORTEST_REST = 0.002

Waiter = asyncio.Future[None]


@dataclass(frozen=True, slots=True)
class Turn:
    """A step: waits to be let on. What the stream does until it next waits is counted as its turn."""

    line_up: Callable[[Waiter], object]

    def arun(self) -> Awaitable[None]:
        waiter: Waiter = asyncio.get_running_loop().create_future()
        self.line_up(waiter)
        return waiter


class Turns:
    def __init__(self) -> None:
        self._line: deque[Waiter] = deque()
        self._wanted = asyncio.Event()
        self._began = 0.0
        self.last = Turn(lambda waiter: self.add([waiter]))
        self.first = Turn(self._add_first)

    def add(self, waiters: Iterable[Waiter]) -> None:
        self._line += waiters
        self._wanted.set()

    def _add_first(self, waiter: Waiter) -> None:
        self._line.appendleft(waiter)
        self._wanted.set()

    def _begin(self) -> None:
        self._began = perf_counter()

    async def give(self) -> None:
        """Runs until it is cancelled."""
        loop, rest = asyncio.get_running_loop(), 0.0
        while True:
            while not self._line:
                self._wanted.clear()
                await self._wanted.wait()
            # The loop runs callbacks in order, so only these turns come between the two readings of the clock.
            loop.call_soon(self._begin)
            for _ in range(min(len(self._line), _AT_ONCE)):
                if not (waiter := self._line.popleft()).cancelled():
                    waiter.set_result(None)
            await asyncio.sleep(0)
            share = _SHARE if len(self._line) < _CROWD else _CROWD_SHARE
            rest += (perf_counter() - self._began) * (1 / share - 1)
            if rest >= _SHORTEST_REST:
                await asyncio.sleep(rest)
                rest = 0
