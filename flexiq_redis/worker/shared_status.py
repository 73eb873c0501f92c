"""Shared memory through which a child shows its supervisor what it is doing, even while the GIL is held."""

import mmap
import os
import tempfile
from dataclasses import dataclass
from typing import Self

HEARTBEAT = 0
GENERATION = 1
"""The supervisor raises it to take back the jobs that a stalled child has not started."""
OPENED = 2
"""1 once the child's lease exists."""
HELD = 3
"""How many jobs it has claimed and not yet reported."""
DONE = 4
"""When it finished its work and began to exit."""
_HEADER = 5

# The cells of a slot. A batch has consecutive claims; FIRST is 0 while the slot is idle. HIGHEST is
# the highest claim that it has ever started, as replies on different sockets can overtake each other.
FIRST, LAST, DEADLINE, HIGHEST = range(4)
_SLOT = 4


def slot_base(slot: int) -> int:
    return _HEADER + _SLOT * slot


def epoch(generation: float, step: int = 0) -> int:
    """A child steps within its generation, so it outranks the supervisor's fence only once it has seen it."""
    return int(generation) * 10**7 + step


@dataclass(frozen=True, slots=True)
class Busy:
    first: int
    last: int
    deadline: float


class SharedStatus:
    def __init__(self, descriptor: int, slots: int) -> None:
        self._slots = range(slots)
        self.cells = memoryview(mmap.mmap(descriptor, 8 * slot_base(slots))).cast("d")

    @classmethod
    def create(cls, slots: int) -> tuple[Self, int]:
        """Also returns a descriptor for the child, which the caller must close."""
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("flexiq-status")
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        os.ftruncate(descriptor, 8 * slot_base(slots))
        return cls(descriptor, slots), descriptor

    def busy(self) -> list[Busy]:
        cells, found = self.cells, []
        for base in map(slot_base, self._slots):
            if first := cells[base + FIRST]:
                busy = Busy(int(first), int(cells[base + LAST]), cells[base + DEADLINE])
                if cells[base + FIRST] == first:  # or the slot moved on while it was being read
                    found.append(busy)
        return found

    def highest_started(self) -> int:
        return int(max(self.cells[slot_base(slot) + HIGHEST] for slot in self._slots))
