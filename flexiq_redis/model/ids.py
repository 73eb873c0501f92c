"""Job ids: UUIDv7, made by the producer."""

import os
import re
from time import time_ns

# Ids share their random part in runs, and differ by a counter, so that a batch lands in few of the
# hashes that index jobs by id.
_COUNTERS = [f"{n:03x}" for n in reversed(range(64))]
_GENERATED = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")

_tails: list[str] = []
_head = (0, "")

os.register_at_fork(after_in_child=_tails.clear)


def new_id() -> str:
    global _head
    millisecond, head = _head
    if (now := time_ns() // 1_000_000) != millisecond:
        head = f"{now >> 16:08x}-{now & 0xFFFF:04x}-7"
        _head = (now, head)
    while True:
        try:
            return head + _tails.pop()
        except IndexError:
            bits = os.urandom(8).hex()
            shared = f"-{'89ab'[int(bits[0], 16) % 4]}{bits[1:4]}-{bits[4:]}"
            _tails.extend([counter + shared for counter in _COUNTERS])


def made_at(job_id: str) -> int | None:
    """When a generated id was made, in ms."""
    match = _GENERATED.fullmatch(job_id)
    return int(match[1] + match[2], 16) if match else None
