"""Compares what was accepted with what the ledger saw run, and with what Redis says of it."""

from collections import Counter
from dataclasses import dataclass

from tests.support.invariants import ENDED


@dataclass(frozen=True, slots=True)
class Report:
    accepted: int
    finished: int
    lost: list[str]
    """Gone from Redis, ended in the wrong way, or ended without having run to its end."""
    stranded: list[str]
    """Still unfinished once healthy workers had stopped making progress."""
    early: list[str]
    """Started before its delay was over or its parent had ended, or although its parent failed."""
    run_twice: int
    """Jobs of which one attempt started more than once."""
    faults: Counter
    seconds: float

    @property
    def passed(self):
        return not (self.lost or self.stranded or self.early or (self.run_twice and not self.faults))

    def __str__(self):
        rows = {
            "accepted": self.accepted,
            "finished": self.finished,
            "lost": len(self.lost),
            "stranded": len(self.stranded),
            "run early": len(self.early),
            "run twice": self.run_twice,
        }
        faults = ", ".join(f"{name} {count}" for name, count in sorted(self.faults.items())) or "none"
        lines = [f"{name:<10}{count:>9,}" for name, count in rows.items()]
        examples = [*self.lost[:5], *self.stranded[:5], *self.early[:5]]
        return "\n".join([*lines, f"faults    {faults}", f"took      {self.seconds:.0f} s", *examples])


def audit(accepted, ledger, stored, faults, seconds):
    starts, first = Counter(), {"start": {}, "end": {}}
    with ledger.open() as lines:
        for mark, number, attempt, at in map(str.split, lines):
            first[mark].setdefault(int(number), float(at))
            starts[int(number), attempt] += mark == "start"
    lost, stranded, early = [], [], []
    for order in accepted:
        state = stored[order.id].state if order.id in stored else "missing"
        if order.id in stored and state not in ENDED:
            stranded.append(f"stranded: {stored[order.id]}")
        elif state != order.fate or (state != "cancelled" and order.number not in first["end"]):
            lost.append(f"lost: {order}, found as {stored.get(order.id)}")
        allowed = first["end"].get(order.parent.number, float("inf")) if order.parent else order.not_before
        if order.number in first["start"] and (order.fate == "cancelled" or first["start"][order.number] < allowed):
            early.append(f"early: {order}")
    twice = len({number for (number, _), count in starts.items() if count > 1})
    return Report(
        len(accepted), len(accepted) - len(lost) - len(stranded), lost, stranded, early, twice, faults, seconds
    )
