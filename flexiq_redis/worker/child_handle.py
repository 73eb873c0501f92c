"""A child as its supervisor sees it: started, watched through its status, and accounted for when it ends."""

import os
from contextlib import suppress
from time import monotonic
from typing import Any

from flexiq_redis.model.codec import Codec
from flexiq_redis.store import claims
from flexiq_redis.store.claims import Report
from flexiq_redis.worker.config import WorkerConfig
from flexiq_redis.worker.logs import log
from flexiq_redis.worker.process_group import describe_exit, start_python
from flexiq_redis.worker.shared_status import DONE, GENERATION, HEARTBEAT, HELD, OPENED, Busy, SharedStatus, epoch

_STALLED_SECONDS = 0.5
# How long a job that was told to stop has for cleaning up.
_STOP_SECONDS = 2.0
_REPORT_SECONDS = 30.0


class ChildHandle:
    def __init__(self, config: WorkerConfig, worker: str) -> None:
        self.lease = f"{worker}/{os.urandom(5).hex()}"
        self.retired = False
        """It claims nothing more, and another takes its place."""
        self.killed = False
        self._exit_seconds = max(config.grace_seconds, 5)
        self._status, descriptor = SharedStatus.create(config.concurrency)
        try:
            self._group, self._channel = start_python("flexiq_redis.worker.child", descriptor)
        finally:
            os.close(descriptor)
        self.pid = self._group.process.pid
        self._cells = self._status.cells
        self._cancels: dict[int, bool] = {}
        self._forced_at: dict[int, float] = {}
        self._untold: list[Any] = []
        self._stalled_at_beat = 0.0
        self._fence_due = False
        self._hopeless_since: float | None = None
        with suppress(OSError):
            self._channel.send(config.to_message() | {"lease": self.lease})

    @property
    def opened(self) -> bool:
        return bool(self._cells[OPENED])

    @property
    def done(self) -> bool:
        return bool(self._cells[DONE])

    @property
    def ended(self) -> bool:
        return self._group.process.poll() is not None

    def tell(self, *message: Any) -> None:
        """Messages wait here, as a stalled child reads none and must not block its supervisor."""
        self._untold.append(message)

    def cancel(self, asked: dict[int, bool]) -> None:
        """`asked` is every standing request, and whether it is by force, by claim."""
        for claim, force in asked.items() - self._cancels.items():
            self.tell("cancel", claim, force)
        self._cancels = asked
        self._forced_at = {claim: self._forced_at.get(claim, monotonic()) for claim, force in asked.items() if force}

    def kill(self) -> None:
        self.killed = True
        self._group.kill()

    def _deadline(self, busy: Busy) -> float:
        forced = self._forced_at.get(busy.first) if busy.first == busy.last else None
        return min(busy.deadline, forced or busy.deadline)

    def watch(self, now: float) -> tuple[int, int] | None:
        """Returns an epoch and the highest claim started, when the jobs after it must be taken back."""
        cells = self._cells
        stalled = self.opened and now - cells[HEARTBEAT] > _STALLED_SECONDS
        with suppress(OSError):
            while self._untold and not stalled and self._channel.writable():
                self._channel.send(self._untold.pop(0))
        if self.done:
            if now - cells[DONE] > self._exit_seconds:
                self.kill()
            return None
        self._watch_deadlines(now, stalled)
        if self._fence_due:  # a tick after the generation was raised, so the child's writes have landed
            self._fence_due = False
            return epoch(cells[GENERATION]), self._status.highest_started()
        if stalled and self._stalled_at_beat != cells[HEARTBEAT]:
            self._stalled_at_beat, self._fence_due = cells[HEARTBEAT], True
            cells[GENERATION] += 1
        return None

    def _watch_deadlines(self, now: float, stalled: bool) -> None:
        busy = self._status.busy()
        stuck = [slot for slot in busy if now > self._deadline(slot) + _STOP_SECONDS]
        if stuck and not self.retired:
            log.warning("a job in process %d will not stop; replacing the process", self.pid)
            self.retired = True
            self.tell("retire")
        if not stuck or len(stuck) < len(busy):
            self._hopeless_since = None
            return
        self._hopeless_since = self._hopeless_since or now
        reported = self._cells[HELD] <= sum(slot.last - slot.first + 1 for slot in busy)
        if reported or stalled or now - self._hopeless_since > _REPORT_SECONDS:
            self.kill()

    def bury(self, codec: Codec) -> tuple[str, list[tuple[int, int, Report]]]:
        """For a child that has ended: how, and what becomes of each job that it was running."""
        how, now, verdicts = describe_exit(self._group.bury()), monotonic(), []
        self._channel.close()
        running, beat = self._status.busy(), self._cells[HEARTBEAT]
        for busy in running:
            if not self.killed:
                report = claims.crashed(f"its process {how}", alone=False)
            elif now < busy.deadline:
                continue
            elif len(running) > 1 and beat < busy.deadline:
                # Some job held the GIL before this one's time was up. Running each alone will show which.
                report = claims.crashed("a job in its process held the GIL past every timeout", alone=False)
            else:
                error = "JobTimeout: ran past its timeout and would not stop, so its process was killed"
                report = claims.failed(error, "", codec)
            verdicts.append((busy.first, busy.last, report))
        return how, verdicts
