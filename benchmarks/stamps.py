"""The one measuring device: a shared file with a timestamp per job.

Each job carries a slot number, and its body stores the monotonic clock in that slot. The harness reads
the same memory, so it learns when every job ran without asking Redis or the worker.
"""

import mmap
import time
from pathlib import Path

SLOTS = 1 << 25
_WIDTH = 8


class Stamps:
    def __init__(self, path: Path) -> None:
        with path.open("a+b") as file:
            file.truncate(SLOTS * _WIDTH)  # Sparse: only slots in use take memory.
            self._bytes = mmap.mmap(file.fileno(), 0)
        self.times = memoryview(self._bytes).cast("d")
        self._next = 0

    def reserve(self, count: int) -> range:
        """Hand out slots that were never used, so a straggler cannot disturb a later measurement."""
        slots = range(self._next, self._next + count)
        self._next = slots.stop
        return slots

    def read(self, slots: range) -> list[float]:
        """The time at which each job ran, or zero."""
        return [float(stamp) for stamp in self.times[slots.start : slots.stop]]

    def wait(self, slots: range, deadline: float) -> list[float]:
        """Wait for all of these jobs to run, and return their times."""
        self.wait_for(slots, deadline)
        return self.read(slots)

    def wait_for(self, slots: range, deadline: float, poll: float = 0.02) -> None:
        give_up = time.monotonic() + deadline
        position = slots.start * _WIDTH
        while (position := self._bytes.find(bytes(_WIDTH), position, slots.stop * _WIDTH)) >= 0:
            if time.monotonic() > give_up:
                ran = sum(map(bool, self.read(slots)))
                raise TimeoutError(f"{ran} of {len(slots)} jobs ran in {deadline:.0f} s")
            time.sleep(poll)
