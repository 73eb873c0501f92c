"""How many of a peer's jobs Redis has no outcome for: those waiting, and those taken but not acknowledged.

These read the peer's keys from the harness, so that asking costs a peer's processes nothing. Ours is asked
through its public interface instead, because its keys are not part of that.
"""

from collections.abc import Callable
from typing import Any

from benchmarks.systems import FLOOR, NODE

Probe = Callable[[Any], int]


def _sum_of(*commands: str) -> Probe:
    def probe(client: Any) -> int:
        together = client.pipeline()  # One transaction, so a job that moves between two keys is counted once.
        for command in commands:
            together.execute_command(*command.split())
        return int(sum(together.execute()))

    return probe


def _taskiq(client: Any) -> int:
    # Acknowledged entries stay in its stream, so the stream's length says nothing.
    return sum(group["lag"] + group["pending"] for group in client.xinfo_groups("taskiq"))


_BULLMQ = _sum_of("LLEN bull:bench:wait", "LLEN bull:bench:active")

PROBES: dict[str, Probe] = {
    "celery": _sum_of("LLEN celery", "HLEN unacked"),
    "dramatiq": _sum_of("HLEN dramatiq:default.msgs"),
    "rq": _sum_of("LLEN rq:queue:default", "ZCARD rq:wip:default"),
    "huey": _sum_of("LLEN huey.redis.bench"),
    "arq": _sum_of("ZCARD arq:queue"),
    "saq": _sum_of("ZCARD saq:default:incomplete"),
    "taskiq": _taskiq,
    "streaq": _sum_of("XLEN streaq:default:queues:normal"),
    "flexiq": _sum_of("ZCARD flexiq:jobs:all"),
    "bullmq": _BULLMQ,
    NODE: _BULLMQ,
    FLOOR: _sum_of("LLEN jobs"),
}
