"""What the manual promises, as plain Python: states, leases, limits and claim order. Time is in seconds.

Where the manual leaves a choice, such as which queue goes first, the model accepts any legal one.
"""

import itertools
import math
from dataclasses import dataclass, field

ENDED = {"complete", "cancelled", "dead"}
PENDING = {"ready", "scheduled", "blocked", "aggregating"}
BATCH_TASK, BATCH_SIZE, BATCH_GRACE = "gather", 3, 2
RETRY_WAIT, MAX_RETRIES = 2, 1
WORKER_LEASE, LOOKS = 3, 3
BURST = 2


@dataclass(eq=False)
class Job:
    task: str
    queue: str
    value: str = ""
    priority: int = 0
    due: int = 0
    expires: int | None = None
    max_retries: int = MAX_RETRIES
    result_ttl: int | None = None
    unique: str | None = None
    unique_until: int | None = None
    debounced: bool = False
    superseded: bool = False
    key: str | None = None
    group: str | None = None
    id: str = ""
    state: str = ""
    arrival: int = 0
    retries: int = 0
    lost: int = 0
    crashes: int = 0
    isolated: bool = False
    deferred: bool = False
    holds_key: bool = False
    gathered: int = 0
    finished: int = 0
    cancel_asked: bool = False
    result: str | None = None
    lease: "Lease | None" = None
    claim: int = 0
    parents: set = field(default_factory=set)
    takes: "Job | None" = None


@dataclass(eq=False)
class Lease:
    length: int | None
    ends: float
    looks_left: int = 1
    alive: bool = True


class Model:
    def __init__(self, now):
        self.now = now
        self.jobs = {}
        self.leases = []
        self.paused = set()
        self.limits = {}
        self.quota = {}
        self.ttl, self.dead_ttl = 86_400, None
        self._ticks = itertools.count(1)
        self._denied = {}
        self._holders, self._buckets, self._turns, self._failures = {}, {}, {}, []

    def where(self, *states, **fields):
        found = (job for job in self.jobs.values() if not states or job.state in states)
        return [job for job in found if all(getattr(job, name) == value for name, value in fields.items())]

    # Unique keys

    def holder(self, queue, key):
        job_id, until = self._holders.get((queue, key), (None, None))
        return job_id if until is None or until > self.now else None

    def rival(self, job):
        """The stored job that holds the key which this one wants."""
        return self.jobs.get(self.holder(job.queue, job.unique))

    def yields(self, job):
        return bool(job and job.debounced and job.claim)

    def _take_key(self, job):
        if job.unique and (job.unique_until is None or job.unique_until > self.now):
            self._holders[job.queue, job.unique] = (job.id, job.unique_until)

    def _free_key(self, job):
        if self._holders.get((job.queue, job.unique), [None])[0] == job.id:
            del self._holders[job.queue, job.unique]

    def _key_is_taken(self, job, queue):
        return job.unique and self.holder(queue, job.unique) not in (None, job.id)

    # States

    def is_full(self, more=1):
        return len(self.where(*PENDING)) + more > self.quota.get("max_pending", math.inf)

    def add(self, job, parents=()):
        job.arrival = next(self._ticks)
        self.jobs[job.id] = job
        job.parents = {parent for parent in parents if parent.state not in ENDED}
        if older := self.rival(job):
            older.superseded = True
            if older.state != "running":
                self.end(older, "cancelled")
        self._take_key(job)
        self.admit(job)
        if any(parent.state in ("dead", "cancelled") for parent in parents):
            self.end(job, "cancelled")

    def debounce(self, holder_id, newer):
        held = self.jobs.get(holder_id)
        if held and held.state not in ENDED | {"running"}:
            held.value, held.due, held.expires = newer.value, newer.due, newer.expires
            self.admit(held)

    def admit(self, job):
        job.deferred &= job.due > self.now
        if job.parents:
            job.state = "blocked"
        elif job.due > self.now:
            job.state = "scheduled"
        elif job.task == BATCH_TASK and job.group is not None and not job.isolated:
            job.state, job.gathered = "aggregating", self.now
        else:
            job.state = "ready"

    def end(self, job, state):
        job.state, job.finished, job.cancel_asked, job.deferred = state, self.now, False, False
        if state != "complete" or job.unique_until is None:
            self._free_key(job)
        if state != "dead":
            job.takes = None
        self._failures.append((job, state != "complete"))

    def settle(self):
        """Passes each end on to the jobs that waited for it."""
        while self._failures:
            parent, failed = self._failures.pop(0)
            for child in [job for job in self.jobs.values() if parent in job.parents]:
                child.parents.remove(parent)
                if failed and child.state in ("blocked", "dead"):
                    self.end(child, "cancelled")
                elif child.state == "blocked":
                    self.admit(child)

    def report(self, job, kind, delay=None, result=None):
        if kind == "complete":
            job.result = result
            return self.end(job, "complete")
        job.lost += kind in ("lose", "crash")
        job.crashes += kind == "crash"
        if job.cancel_asked:
            return self.end(job, "cancelled")
        out_of_retries = kind == "fail" and job.retries >= self.limit("task", job.task, "max_retries", job.max_retries)
        if kind == "reject" or out_of_retries or (kind == "crash" and job.crashes >= 3):
            return self.end(job, "dead")
        if kind in ("lose", "crash") and job.lost >= 10:
            return self.end(job, "dead")
        if job.superseded:
            return self.end(job, "cancelled")
        job.isolated |= kind == "crash" or (kind == "lose" and job.lost >= 3)
        if kind == "fail":
            job.state, job.retries = "retry", job.retries + 1
            job.due = self.now + (RETRY_WAIT if delay is None else delay)
            return None
        if kind in ("release", "hold") and delay is not None:
            job.due, job.deferred, job.holds_key = self.now + delay, True, kind == "hold"
        return self.admit(job)

    def operate(self, action, job, delay=0, to=None):
        """Returns whether the action is accepted."""
        waiting = job.state in PENDING | {"retry"}
        match action:
            case "cancel" if job.state == "running":
                job.cancel_asked = True
            case "cancel" if waiting:
                self.end(job, "cancelled")
            case "bury" if waiting:
                self.end(job, "dead")
            case "delete" if job.state != "running" and not (job.state == "complete" and self.is_pinned(job)):
                if waiting:
                    self.end(job, "cancelled")
                del self.jobs[job.id]
            case "run" if job.state in ("scheduled", "retry"):
                job.due = self.now
                self.admit(job)
            case "reschedule" if waiting:
                job.due = self.now + delay
                if job.state != "retry" or not delay:
                    self.admit(job)
            case "move" if job.state == "dead":
                job.queue = to
            case "move" if waiting and job.queue == to:
                pass
            case "move" if waiting and not self._key_is_taken(job, to):
                self._free_key(job)
                job.queue, job.gathered = to, self.now
                self._take_key(job)
            case "replay" if job.state == "dead" and not self._key_is_taken(job, job.queue):
                job.retries, job.lost, job.crashes, job.expires, job.due = 0, 0, 0, None, self.now
                job.superseded = False
                self._take_key(job)
                self.admit(job)
            case _:
                return action == "cancel" or (action, job.state) in {("bury", "dead"), ("run", "ready")}
        return True

    # Leases and housekeeping

    def open_lease(self, length, looks=1):
        self.leases.append(Lease(length, self.now + (length or math.inf), looks))
        return self.leases[-1]

    def close_lease(self, lease, verdict=lambda job: "release"):
        for job in self.where("running", lease=lease):
            self.report(job, verdict(job))
        lease.alive = False

    def housekeep(self):
        self.settle()
        for lease in [lease for lease in self.leases if lease.alive and lease.ends <= self.now]:
            lease.looks_left, lease.ends = lease.looks_left - 1, self.now + WORKER_LEASE // LOOKS
            if not lease.looks_left:
                self.close_lease(lease, lambda job: "lose")
        for job in self.where(*PENDING, "retry"):
            if job.expires is not None and job.expires <= self.now:
                self.end(job, "cancelled")
        self.settle()

    def is_pinned(self, job):
        return bool(self.where(takes=job))

    def may_be_trimmed(self, job):
        if job.state == "dead":
            return self.dead_ttl is not None and job.finished + self.dead_ttl <= self.now
        ttl = self.ttl if job.result_ttl is None else job.result_ttl
        return job.state in ENDED and not self.is_pinned(job) and job.finished + ttl <= self.now

    # Limits

    def limit(self, scope, name, setting, default=None):
        return self.limits.get((scope, name), {}).get(setting, default)

    def set_limits(self, scope, name, settings):
        self.limits[scope, name], self._denied = settings, {}
        if "rate_limit" not in settings:
            self._buckets.pop((scope, name), None)

    def _tokens(self, gate):
        """Every rate here is one a second."""
        left, at = self._buckets.get(gate, (BURST, self.now))
        return min(BURST, left + self.now - at)

    def rooms(self):
        """How many starts each task and queue allows now."""
        rooms = {}
        for scope, name in {gate for job in self.jobs.values() for gate in _gates(job)}:
            room = self.limit(scope, name, "max_concurrent", math.inf) - len(self.where("running", **{scope: name}))
            if self.limit(scope, name, "rate_limit"):
                room = min(room, self._tokens((scope, name)))
            rooms[scope, name] = 0 if (scope, name) in self.paused else room
        return rooms

    def namespace_room(self):
        return self.quota.get("max_running", math.inf) - len(self.where("running"))

    def _key_holds_back(self, job):
        if self.where("scheduled", queue=job.queue, key=job.key, deferred=True, holds_key=True):
            return True
        for scope, name in _gates(job):
            most = self.limit(scope, name, "max_per_key", math.inf)
            peers = self.where(**{"queue": job.queue, "key": job.key, scope: name})
            if sum(peer.state == "running" for peer in peers) >= most:
                return True
            begun = any(peer.state == "retry" or peer.deferred for peer in peers)
            if most == 1 and (begun or any(peer.state == "ready" and _rank(peer) < _rank(job) for peer in peers)):
                return True
        return False

    # Claims

    def promote(self, queues):
        for job in self.where("scheduled", "retry"):
            if job.queue in queues and job.due <= self.now:
                self.admit(job)

    def members(self, job):
        return sorted(self.where("aggregating", queue=job.queue, group=job.group), key=lambda member: member.arrival)

    def _is_ripe(self, job, surely):
        members = self.members(job)
        quiet_since = (max if surely else min)(member.gathered for member in members)
        return job is members[0] and (len(members) >= BATCH_SIZE or quiet_since + BATCH_GRACE <= self.now)

    def claimable(self, queues, tasks, rooms, surely=True):
        """The front job of each lane and ripe group that no limit holds back."""
        fronts = {}
        for job in sorted(self.where("ready", "aggregating"), key=_rank) if self.namespace_room() > 0 else ():
            if job.queue not in queues or job.task not in tasks or any(rooms[gate] <= 0 for gate in _gates(job)):
                continue
            if job.state == "ready":
                fronts.setdefault((job.queue, job.task, job.key), job)
            elif self._is_ripe(job, surely):
                fronts[job] = job
        return [job for job in fronts.values() if not (job.key and self._key_holds_back(job))]

    def _place(self, job, bound):
        """Keys take turns, and the jobs without one share a turn."""
        return max(job.arrival, self._turns.get((job.queue, job.key or bound), 0))

    def check_order(self, job, rivals):
        for rival in rivals:
            mine, theirs = (self.limit("task", one.task, "priority") for one in (job, rival))
            lead = (job.priority if mine is None else mine) - (rival.priority if theirs is None else theirs)
            assert lead >= 0, f"{job} passed the more urgent {rival}"
            if lead or (mine, theirs) != (None, None) or rival is job:
                continue
            if job.key == rival.key:
                assert job.arrival < rival.arrival, f"{job} passed the earlier {rival}"
            else:
                assert self._place(job, min) <= self._place(rival, max), f"{job} took the turn of {rival}"

    def check_shared_limits(self, queues, tasks, rooms, started, slots):
        """A queue that has just found a task's limit full is not passed by one that had not asked."""
        for task in tasks:
            denied = {queue for (name, queue), at in self._denied.items() if name == task and at == self.now}
            if task in started and denied and denied.isdisjoint(queues):
                assert rooms["task", task] >= 1, f"{queues} took the room that {denied} waited for"
            for queue in queues:
                self._denied.pop((task, queue), None)
                if len(queues) == 1 and slots and self._waits_for_task_alone(task, queue, rooms):
                    self._denied[task, queue] = self.now

    def _waits_for_task_alone(self, task, queue, rooms):
        if not self.where("ready", task=task, queue=queue, key=None) or ("task", task) in self.paused:
            return False
        shut = self.limit("task", task, "max_concurrent") == 0
        return rooms["task", task] <= 0 < min(rooms["queue", queue], self.namespace_room()) and not shut

    def start(self, unit, rivals, rooms, starts=1):
        """`unit` is one job or one batch, which counts against limits as `starts`."""
        first, tick = unit[0], next(self._ticks)
        self._turns[first.queue, first.key or max] = tick
        if not first.key and any(rival.key for rival in rivals):
            self._turns[first.queue, min] = tick
        for gate in _gates(first):
            rooms[gate] -= starts
            if self.limit(*gate, "rate_limit"):
                self._buckets[gate] = (self._tokens(gate) - starts, self.now)
        for job in unit:
            job.state = "running"

    def forget_idle_keys(self):
        active = {(job.queue, job.key) for job in self.jobs.values() if job.state not in ENDED}
        self._turns = {name: at for name, at in self._turns.items() if name in active or name[1] in (min, max)}


def _gates(job):
    return ("task", job.task), ("queue", job.queue)


def _rank(job):
    return -job.priority, job.arrival
