"""What a child holds, and so how much more it may claim.

A slow job takes a slot. Jobs of tasks that are measured to be very short are claimed ahead instead, a
few milliseconds of work at most, and are given back if they do not start promptly.
"""

import logging
from collections import defaultdict
from contextlib import suppress
from itertools import repeat
from typing import Any

import orjson

from flexiq_redis.client.task import AnyTask
from flexiq_redis.store import claims, leases
from flexiq_redis.store.plan import Fields
from flexiq_redis.worker import logs, process_table
from flexiq_redis.worker.clock import monotonic
from flexiq_redis.worker.config import WorkerConfig
from flexiq_redis.worker.held import HeldJob, Host, Kind, Pace
from flexiq_redis.worker.shared_status import HELD, WITHHELD, WORN, SharedStatus
from flexiq_redis.worker.slots import Slots

SHORT_SECONDS = 0.001
_SAMPLES_TO_TRUST = 8
_NO_LONGER_SHORT_SECONDS = 0.02
_AHEAD_SECONDS = 0.005
_MAX_AHEAD = 900
_GIVE_BACK_SECONDS = 0.05
_STUCK_SECONDS = 0.25
_EARLY_CANCEL_SECONDS = 10.0
_SUMMARY_SECONDS = 10.0


class Ledger:
    def __init__(
        self, config: WorkerConfig, host: Host, tasks: dict[str, AnyTask] | None, slots: Slots, status: SharedStatus
    ) -> None:
        self.held: dict[int, HeldJob] = {}
        """By claim, until Redis has acknowledged the report."""
        self.unreported: list[HeldJob] = []
        self.short: dict[str, bool] = {}
        self.highest_claim = 0
        self.slow_count = self.ahead_count = 0
        self.early_cancels: dict[int, float] = {}
        """Cancellations that may have overtaken the reply which brings their job, and when they came."""
        self._host = host
        self._tasks = tasks
        self._slots = slots
        self._cells = status.cells
        self._concurrency = slots.count
        self._jobs_left = config.max_jobs_per_process or 2**62
        self._max_memory = config.max_memory
        self._verbose = config.log_level == "debug"
        self._quiet = config.log_level in ("warning", "error")
        self._paces: defaultdict[str, Pace] = defaultdict(Pace)
        self._ahead_mean = SHORT_SECONDS / 10
        self._last_handed: tuple[str, Kind] | None = None
        self._to_log: list[HeldJob] = []
        self._unlogged, self._summarised_at = 0, monotonic()

    def room(self) -> tuple[int, int, int]:
        """Free slots, how many more jobs may be claimed ahead, and how many may be in all."""
        most = min(_MAX_AHEAD, max(self._concurrency, int(_AHEAD_SECONDS / self._ahead_mean))) if self.short else 0
        excess = max(0, self.ahead_count - most)
        free = self._concurrency + self._slots.loans.count - int(self._cells[WITHHELD]) - self.slow_count - excess
        free = min(free, self._jobs_left)
        return free, min(most - self.ahead_count + excess, self._jobs_left - max(free, 0)), most

    @property
    def worn_out(self) -> bool:
        return self._jobs_left <= 0 and not self._slots.ready

    def _kind(self, fields: Fields, label: bytes, generation: float) -> Kind:
        task = None if self._tasks is None else self._tasks[fields["task"]]
        return Kind(
            self._host, fields, label, task, True, self._paces[fields["task"] if task else ""], generation, monotonic()
        )

    def accept(self, header: Fields, reply: list[Any], generation: float) -> None:
        """Takes in the jobs of an exchange's reply, and starts them."""
        _, described, indexes, seqs, ids, payloads, labels = reply
        kinds = [
            self._kind(fields, labels[fields["label"]] if "label" in fields else b"", generation)
            for fields in map(orjson.loads, described)
        ]
        numbers = range(header["first"], header["first"] + len(payloads))
        own_kinds = map(kinds.__getitem__, indexes) if indexes else repeat(kinds[0])
        jobs = list(map(HeldJob, own_kinds, numbers, seqs.decode().split("\n"), ids.decode().split("\n"), payloads))
        self.held.update(zip(numbers, jobs, strict=True))
        batched = any(kind.task and kind.task.is_batch for kind in kinds)
        self._start(_gather(jobs, dict(header.get("groups", ()))) if batched else jobs)

    def accept_handed_over(self, message: bytes, generation: float) -> None:
        described, claim, seq, job_id, payload = leases.handed_over(message)
        # This is the way to a job's start in an idle worker, so the last kind is used again if nothing else has it.
        if self._last_handed and self._last_handed[0] == described and not self.held:
            kind = self._last_handed[1]
            kind.generation, kind.claimed_at = generation, monotonic()
        else:
            kind = self._kind(leases.handed_over_kind(described), b"", generation)
            self._last_handed = described, kind
        job = self.held[claim] = HeldJob(kind, claim, seq, job_id, payload)
        self._start([HeldJob.batch([job]) if kind.task and kind.task.is_batch else job])

    def _start(self, units: list[HeldJob]) -> None:
        ahead = 0
        for unit in units:
            if unit.kind.pace.short:
                unit.ahead = True
                ahead += 1
        for claim, heard_at in list(self.early_cancels.items()) if self.early_cancels else ():
            if job := self.held.get(claim):
                job.cancel()
            if job or monotonic() - heard_at > _EARLY_CANCEL_SECONDS:
                self.early_cancels.pop(claim, None)
        self._cells[HELD] = len(self.held)
        self._jobs_left -= len(units)
        self._slots.ready.extend(units)
        self._slots.wake()
        self.ahead_count += ahead
        self.slow_count += len(units) - ahead
        self.highest_claim = max(self.highest_claim, units[-1].last)

    def collect(self) -> None:
        """Accounts for the jobs that have finished."""
        finished, unreported = self._slots.finished, self.unreported
        ahead, ahead_mean = 0, self._ahead_mean
        verbose = self._verbose
        for _ in range(len(finished)):
            job = finished.popleft()
            if job.members is None:
                unreported.append(job)
            else:
                unreported += job.members
            took, pace = job.took, job.kind.pace
            if job.ahead:
                ahead += 1
                if 0 <= took < SHORT_SECONDS and not verbose:
                    pace.mean += (took - pace.mean) / 16
                    ahead_mean += (took - ahead_mean) / 16
                    self._unlogged += 1
                    continue
            else:
                self.slow_count -= 1
            if took >= 0:
                self._measure(job, took)
                if job.ahead and pace.short and not verbose:
                    self._unlogged += 1
                else:
                    self._to_log.append(job)
            else:
                self._jobs_left += 1
        self.ahead_count -= ahead
        if self._max_memory and process_table.resident_bytes() > self._max_memory:
            logs.later(logging.INFO, "this process has grown past %d bytes, and will be replaced", self._max_memory)
            self._max_memory = None
            self._slots.retire(WORN)
        self._ahead_mean = max(ahead_mean, 1e-7)

    def _measure(self, job: HeldJob, took: float) -> None:
        pace = job.kind.pace
        if took > _NO_LONGER_SHORT_SECONDS or job.members or job.kind.task is None:
            pace.samples = 0
        else:
            pace.samples += 1
            pace.mean += (took - pace.mean) / min(pace.samples, 16)
        pace.short = pace.samples >= _SAMPLES_TO_TRUST and pace.mean < SHORT_SECONDS
        if pace.short:
            self.short[job.task] = True
        else:
            self.short.pop(job.task, None)

    def review(self, now: float) -> None:
        """Gives back what has not started in time, and stops trusting a short task that has turned slow."""
        ready = self._slots.ready
        with suppress(IndexError):
            while now - ready[0].kind.claimed_at > _GIVE_BACK_SECONDS and (
                ready[0].ahead or self.is_stuck(now) or not self._slots.waking
            ):
                self._give_back(ready.popleft())
        for job in list(self._slots.running.values()) if self.ahead_count else ():
            if job.ahead and now - job.kind.claimed_at > _GIVE_BACK_SECONDS:
                job.ahead = False
                self.ahead_count -= 1
                self.slow_count += 1
                self._measure(job, _GIVE_BACK_SECONDS)

    def is_stuck(self, now: float) -> bool:
        """Whether a slot that was woken cannot start, as when a job blocks the event loop."""
        return any(now - since > _STUCK_SECONDS for since in list(self._slots.waking.values()))

    def give_back_all(self) -> None:
        with suppress(IndexError):
            while True:
                self._give_back(self._slots.ready.popleft())

    def _give_back(self, job: HeldJob) -> None:
        job.settle(claims.released())
        self._slots.finished.append(job)

    def acknowledge(self, count: int) -> None:
        """Redis has the first `count` reports."""
        held = self.held
        for job in self.unreported[:count]:
            del held[job.claim]
        del self.unreported[:count]
        self._cells[HELD] = len(held)

    def write_log(self, now: float, *, final: bool = False) -> None:
        """A line for each completed job, but a count for the very short, whose lines would cost more than they do."""
        for job in () if self._quiet else self._to_log:
            if all(member.report is None or member.report[0]["kind"] == "complete" for member in job.members or [job]):
                what = f"completed with its batch of {len(job.members)}" if job.members else "completed"
                logs.later(logging.INFO, "%s in %.1f ms", what, job.took * 1000, job=job)
        self._to_log.clear()
        if not self._unlogged:
            self._summarised_at = now
        elif final or now - self._summarised_at > _SUMMARY_SECONDS:
            logs.later(logging.INFO, "ran %d more jobs of under a millisecond each", self._unlogged)
            self._unlogged = 0


def _gather(jobs: list[HeldJob], groups: dict[int, int]) -> list[HeldJob]:
    """Makes one unit of each group of a batch task. `groups` gives their sizes by offset."""
    units, offset = [], 0
    while offset < len(jobs):
        task = jobs[offset].kind.task
        size = groups.get(offset, 1) if task and task.is_batch else 0
        units.append(HeldJob.batch(jobs[offset : offset + size]) if size else jobs[offset])
        offset += size or 1
    return units
