"""The mix of jobs, and the producer's half of the ledger."""

import itertools
import time
from dataclasses import dataclass

from flexiq_redis import JobSpec, RedisUnavailable

MIX = {
    "quick": 62,
    "awaiting": 8,
    "flaky": 5,
    "delayed": 8,
    "child": 6,
    "keyed": 4,
    "limited": 4,
    "slow": 2,
    "doomed": 1,
}
CHUNK = 100


@dataclass(slots=True)
class Order:
    number: int
    task: str
    not_before: float = 0
    parent: "Order | None" = None
    id: str = ""

    @property
    def fate(self):
        if self.parent and self.parent.fate != "complete":
            return "cancelled"
        return "dead" if self.task == "doomed" else "complete"


class Load:
    def __init__(self, queue, random):
        self.accepted = []
        self._queue = queue
        self._random = random
        self._numbers = itertools.count()

    def fill(self, total):
        """Enqueues until `total` have been accepted. A job whose enqueue raised is not counted."""
        while (left := total - len(self.accepted)) > 0:
            kinds = self._random.choices(list(MIX), list(MIX.values()), k=min(CHUNK, left))
            drafts = [self._draft(kind) for kind in kinds]
            # Plain jobs take a shorter way into Redis, singly or in bulk.
            plain = [draft for draft, kind in zip(drafts, kinds, strict=True) if kind == "quick"]
            for order, _ in plain[:5]:
                self._accept([order], lambda order=order: [self._queue.enqueue("quick", [order.number])])
            orders = [order for order, _ in plain[5:]]
            self._accept(orders, lambda orders=orders: self._queue.enqueue_many("quick", [(o.number,) for o in orders]))
            rest = [draft for draft, kind in zip(drafts, kinds, strict=True) if kind != "quick"]
            self._accept([o for o, _ in rest], lambda rest=rest: self._queue.enqueue_many(None, [s for _, s in rest]))

    def _accept(self, orders, enqueue):
        try:
            jobs = enqueue()
        except RedisUnavailable as error:
            jobs = error.enqueued
        for order, job in zip(orders, jobs, strict=False):
            order.id = job.id
            self.accepted.append(order)

    def _draft(self, kind):
        order = Order(next(self._numbers), "quick" if kind in ("delayed", "child") else kind)
        options = {"priority": self._random.choice([0, 0, 1])}
        if kind == "delayed":
            options["delay"] = self._random.randint(10, 1500) / 1000
            order.not_before = time.time() + options["delay"]
        elif kind == "child" and self.accepted:
            order.parent = self._random.choice(self.accepted[-CHUNK:])
            options["depends_on"] = [order.parent.id]
        elif kind == "keyed":
            options["concurrency_key"] = f"key-{self._random.randrange(20)}"
        return order, JobSpec((order.number,), options=options, task=order.task)
