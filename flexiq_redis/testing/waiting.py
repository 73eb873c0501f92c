"""The order in which jobs in memory run: Redis's, if tasks took no time and the clock jumped over every wait."""

import heapq
from collections import defaultdict
from itertools import count, islice

from flexiq_redis.testing.stored import Record

_BATCH = {"max_size": 100, "max_delay": 60_000, "grace": 10_000}


class Waiting:
    def __init__(self) -> None:
        self.clock = 0
        self._tickets = count(1)
        # An entry is void once its job has another ticket, so none has to be searched for.
        self._ready: list[tuple[int, int, int, Record]] = []
        self._later: list[tuple[int, int, int, Record]] = []
        self._groups: defaultdict[object, dict[Record, None]] = defaultdict(dict)

    def add(self, record: Record, later: str = "scheduled") -> None:
        """`later` is its state until it is due."""
        self.remove(record)
        record.ticket = next(self._tickets)
        if record.due > self.clock:
            record.state = later
            self._wait(record, record.due)
        elif record.task and record.task.is_batch:
            record.state, limits = "aggregating", _BATCH | record.options["batch"]
            (group := self._groups[record.group])[record] = None
            self._wait(record, self.clock + min(limits["grace"], limits["max_delay"]))
            if len(group) % limits["max_size"] == 0:
                self._offer(next(islice(group, len(group) - limits["max_size"], None)))
        else:
            record.state = "ready"
            self._offer(record)

    def remove(self, record: Record) -> None:
        if record.state == "aggregating":
            self._groups[record.group].pop(record, None)
        record.ticket = 0

    def _wait(self, record: Record, until: int) -> None:
        heapq.heappush(self._later, (until, record.seq, record.ticket, record))

    def _offer(self, record: Record) -> None:
        if record.task:  # a job that no worker knows waits
            heapq.heappush(self._ready, (-record.options["priority"], record.seq, record.ticket, record))

    def take(self) -> list[Record]:
        """The next job, or the members of the next batch."""
        while self._ready or self._later:
            if self._later and (self._later[0][0] <= self.clock or not self._ready):
                until, _, ticket, record = heapq.heappop(self._later)
                if ticket == record.ticket:
                    self.clock = max(self.clock, until)
                    (self._offer if record.state == "aggregating" else self.add)(record)
                continue
            *_, ticket, record = heapq.heappop(self._ready)
            if ticket == record.ticket:
                taken = [record]
                if record.state == "aggregating":
                    size = (_BATCH | record.options["batch"])["max_size"]
                    taken = heapq.nsmallest(size, self._groups[record.group], key=lambda member: member.seq)
                for member in taken:
                    self.remove(member)
                return taken
        return []
