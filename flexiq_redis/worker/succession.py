"""The processes that have one index: the one that takes jobs, and those it replaces until they have finished."""

from collections import Counter

from flexiq_redis.worker.child_handle import ChildHandle
from flexiq_redis.worker.restarts import RestartBudget
from flexiq_redis.worker.shared_status import ASKED, HURT, PREDECESSORS, REPLACEABLE, RETIRED, WITHHELD

_MAX_PAUSE_SECONDS = 30.0
# Beyond one for each slot. These hold only jobs that are stuck or are waiting for other jobs.
_MORE_RETIRED = 32
# Once a task's waiting jobs keep this many processes alive, the jobs that they wait for go first.
_KEPT_BY_ONE_TASK = 3


class Succession:
    def __init__(self, index: int, slots: int, now: float) -> None:
        self.index = index
        self.wanted = True
        self.current: ChildHandle | None = None
        self.retired: list[ChildHandle] = []
        self.able_at = now
        """When it was last known to be taking jobs, or to have no slot free."""
        self._slots = slots
        self._budget = RestartBudget()
        self._start_at = self._pause = 0.0

    @property
    def children(self) -> list[ChildHandle]:
        return [*self.retired, *([self.current] if self.current else [])]

    def needs_child(self, now: float, *, closing: bool) -> bool:
        """Also tells the present one what it has to know of the others.

        `closing` says that Redis has yet to take back the jobs of a process that has ended.
        """
        if (child := self.current) and child.retired:
            self.retired.append(child)
            if child.cells[RETIRED] == HURT:
                self._budget.spend(now)
            self.current = child = None
        withheld = sum(old.slots_filled for old in self.retired)
        self.able_at = now if withheld >= self._slots else max(self.able_at, child.cells[ASKED] if child else 0)
        if child:
            if not child.opened:
                self._budget.start_seconds = now - child.started
            child.cells[WITHHELD], child.cells[REPLACEABLE] = withheld, self._budget.allowed_at
            child.cells[PREDECESSORS] = closing or bool(self.retired)
            child.inherit(*self._waits())
            self._pause = 0 if child.opened else self._pause
            return False
        has_room = withheld < self._slots and len(self.retired) < self._slots + _MORE_RETIRED
        return self.wanted and has_room and now >= self._start_at

    def _waits(self) -> tuple[list[str], list[str]]:
        """The tasks whose waiting jobs keep too many retired processes, and those that any of their jobs waits for."""
        kept = Counter(task for old in self.retired for task in old.waiting)
        crowding = sorted(task for task, count in kept.items() if count >= _KEPT_BY_ONE_TASK)
        return crowding, sorted({task for old in self.retired for task in old.awaited})

    def remove(self, child: ChildHandle) -> None:
        if child is self.current:
            self.current = None
        else:
            self.retired.remove(child)
            self._start_at = self._pause = 0  # it may have held a port that its replacement could not open

    def back_off(self, now: float) -> float:
        """After a process has failed to start. Returns how long until the next try."""
        self._pause = min(2 * self._pause + 0.5, _MAX_PAUSE_SECONDS)
        self._start_at = now + self._pause
        return self._pause
