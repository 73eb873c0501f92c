"""Drives the real scripts and the model with the same random steps, and compares them after each.

FLEXIQ_TEST_EXAMPLES and FLEXIQ_TEST_SEED make a longer or a different run.
"""

import itertools
import math
import os
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random
from types import SimpleNamespace

import orjson
import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from flexiq_redis import (
    Backoff,
    BatchSettings,
    DuplicateJob,
    JobNotFound,
    LeaseLost,
    Queue,
    QueueFull,
    QueueSettings,
    Quota,
    Retention,
    TaskSettings,
)
from flexiq_redis.features.workflows.advance import carry_out
from flexiq_redis.store import claims, leases
from flexiq_redis.store.keyspace import wake_token
from flexiq_redis.store.settings import pack_defaults
from flexiq_redis.transport.connection import Connection
from flexiq_redis.transport.subscription import Subscription
from tests.machine import model
from tests.machine.model import BATCH_SIZE, BATCH_TASK, LOOKS, WORKER_LEASE, Job, Model
from tests.support import clock
from tests.support.invariants import check_invariants
from tests.support.waiting import wait_for

QUEUES, TASKS = ("a", "b"), ("one", "two", BATCH_TASK)
DEFAULTS = {
    task: pack_defaults(
        {"max_retries": model.MAX_RETRIES, "retry": Backoff("fixed", model.RETRY_WAIT, jitter=False)},
        BatchSettings(max_size=BATCH_SIZE, max_delay=60, grace=model.BATCH_GRACE) if task == BATCH_TASK else None,
    )
    for task in TASKS
}
# The queues and tasks of each worker.
PROFILES = (({"a": 2, "b": 1}, TASKS), ({"a": 1}, ("one", BATCH_TASK)))
LARGE = "x" * 70_000

some = st.sampled_from
picks = st.integers(0, 30)
queues, tasks, workers = some(("a", "a", "b")), some(("one", *TASKS)), some((0, 0, 1))
delays = some((None, None, 0, 2))
reports = some(("complete", "complete", "fail", "fail", "release", "hold", "reject", "crash"))
FEATURES = {
    "priority": some((-1, 1, 5)),
    "delay": some((1, 3)),
    "expires": some((1, 4)),
    "max_retries": some((0, 3)),
    "result_ttl": some((1, 20)),
    "job_id": some(("x", "y")),
    "unique_key": some(("u", "v")),
    "unique_for": some((2, 6)),
    "debounce": some((1, 2)),
    "concurrency_key": some(("k", "l", "m")),
    "batch_key": some(("g", "h")),
    "depends_on": st.lists(picks, min_size=1, max_size=2),
    "notes": st.just("a note"),
    "large": st.just(True),
}
features = st.lists(some([*FEATURES, "concurrency_key", "depends_on"]), max_size=3).flatmap(
    lambda names: st.fixed_dictionaries({name: FEATURES[name] for name in names})
)
LIMITS = {"max_concurrent": some((0, 1, 2)), "max_per_key": some((1, 1, 2)), "rate_limit": st.just("1/s")}


@dataclass
class Worker:
    """A worker's process, as far as Redis can tell. `held` is what it believes, which may be out of date."""

    real: leases.Lease
    lease: model.Lease
    door: Subscription
    offers: int = 0
    epoch: int = 0
    turn: int = 0
    held: list = field(default_factory=list)
    asleep_until: float = 0


def pick(items, number):
    """Small numbers, which are drawn most, pick the newest."""
    return list(items)[-1 - number % len(items)]


class Machine(RuleBasedStateMachine):
    def __init__(self, client, namespace):
        super().__init__()
        self.client, self.namespace = client, namespace
        client.flushdb()
        self.model = Model(now=2_000_000_000)
        clock.set_time(client, namespace, self.model.now)
        self.queue = Queue()
        self.transport, self.codec = self.queue.core.transport, self.queue.codec
        self.numbers, self.random = itertools.count(), Random(0)
        self.receipts, self.last_claim, self.resending = [], 0, False
        self.doors = []
        self.workers = [self.hire(number) for number in range(len(PROFILES))]

    def teardown(self):
        self.queue.close()
        for door in self.doors:
            door.close()

    @contextmanager
    def sending(self):
        """While `resending`, every request runs twice and the first reply is lost."""
        ask = Connection.ask
        with pytest.MonkeyPatch.context() as patch:
            # A shell claim starts at a random queue, and a failing example has to repeat.
            patch.setattr(claims, "os", SimpleNamespace(urandom=self.random.randbytes))
            if self.resending:
                patch.setattr(Connection, "ask", lambda *args: ask(*args) and ask(*args))
            yield

    @initialize(resending=st.booleans())
    def choose_network(self, resending):
        self.resending = resending

    @rule(seconds=some((1, 1, 2, 5)))
    def time_passes(self, seconds):
        self.model.now += seconds
        clock.set_time(self.client, self.namespace, self.model.now)

    # Producers

    def draft(self, task, queue, chosen):
        """The model's job, its parents, and the options that ask for the same."""
        now, options = self.model.now, dict(chosen)
        for name, others in {
            "debounce": ("delay", "unique_for", "depends_on"),
            "concurrency_key": ("batch_key",),
        }.items():
            for other in others if name in options else ():
                options.pop(other, None)
        if "debounce" in options or "unique_for" in options:
            options.setdefault("unique_key", "u")
        parents = [pick(self.model.where(), number) for number in options.pop("depends_on", ()) if self.model.jobs]
        job = Job(
            task,
            queue,
            value=f"{next(self.numbers)}{LARGE if options.pop('large', False) else ''}",
            priority=options.get("priority", 0),
            due=now + options.get("delay", options.get("debounce", 0)),
            expires=now + options["expires"] if "expires" in options else None,
            max_retries=options.get("max_retries", model.MAX_RETRIES),
            result_ttl=options.get("result_ttl"),
            unique=options.get("unique_key"),
            unique_until=now + options["unique_for"] if "unique_for" in options else None,
            debounced="debounce" in options,
            key=options.get("concurrency_key"),
            group=None if "concurrency_key" in options else options.get("batch_key", ""),
        )
        return job, parents, options | {"queue": queue, "depends_on": [parent.id for parent in parents] or None}

    @rule(orders=st.lists(st.tuples(tasks, queues, features), min_size=1, max_size=4))
    def enqueue(self, orders):
        for task, queue, chosen in orders:
            job, parents, options = self.draft(task, queue, chosen)
            same_id = options.get("job_id") if options.get("job_id") in self.model.jobs else None
            rival = None if same_id else self.model.rival(job)
            if rival and rival.task != task:
                with pytest.raises(DuplicateJob), self.sending():
                    self.queue.enqueue(task, [job.value], **options)
                continue
            existing = same_id or (None if self.model.yields(rival) else self.model.holder(queue, job.unique))
            if not existing and self.model.is_full():
                with pytest.raises(QueueFull), self.sending():
                    self.queue.enqueue(task, [job.value], **options)
                continue
            with self.sending():
                handle = self.queue.enqueue(task, [job.value], **options)
            assert handle.deduplicated == bool(existing)
            if existing:
                assert handle.id == existing
                if job.debounced and not same_id:
                    self.model.debounce(existing, job)
            else:
                job.id = handle.id
                self.model.add(job, parents)
            self.model.settle()
            for worker in self.workers:
                if worker.offers:
                    self.let_in(worker)

    @rule(task=tasks, queue=queues, count=st.integers(2, 5), key=some((None, None, "k", "l")))
    def enqueue_many(self, task, queue, count, key):
        if self.model.is_full(count):
            return
        drafts = [self.draft(task, queue, {"concurrency_key": key} if key else {}) for _ in range(count)]
        with self.sending():
            handles = self.queue.enqueue_many(task, [(job.value,) for job, _, _ in drafts], **drafts[0][2])
        for (job, _, _), handle in zip(drafts, handles, strict=True):
            job.id = handle.id
            self.model.add(job)

    @rule(first=queues, second=queues, unique=some((None, "u")))
    def enqueue_chain(self, first, second, unique):
        """All or nothing, and the second step pins the result of the first."""
        parent = self.draft("one", first, {})[0]
        child = self.draft("two", second, {"unique_key": unique})[0]
        flow = self.queue.signature("one", [parent.value], queue=first)
        flow |= self.queue.signature("two", [child.value], queue=second, unique_key=unique)
        yields = self.model.yields(rival := self.model.rival(child)) and rival.task == child.task
        if self.model.is_full(2) or (self.model.holder(second, unique) and not yields):
            with pytest.raises((QueueFull, DuplicateJob)), self.sending():
                flow.delay()
            return
        with self.sending():
            parent.id, child.id = flow.delay()._job_ids
        child.takes = parent
        self.model.add(parent)
        self.model.add(child, [parent])

    # Claimers

    def take(self, claimed, groups, queues, tasks, slots, more, *, members):
        """Checks each (id, claim, value) against the model, and starts its job there."""
        the = self.model
        the.promote(queues)
        rooms, offset, sizes = the.rooms(), 0, dict(groups)
        while offset < len(claimed):
            unit = [the.jobs[job_id] for job_id, _, _ in claimed[offset : offset + sizes.get(offset, 1)]]
            assert slots > 0
            assert unit[0] in the.claimable(queues, tasks, rooms, surely=False)
            assert (offset in sizes) == (unit[0].state == "aggregating")
            if offset in sizes:
                singly = min(slots, rooms["task", unit[0].task], rooms["queue", unit[0].queue]) if members else 99
                assert unit == the.members(unit[0])[: int(min(BATCH_SIZE, the.namespace_room(), singly))]
            rivals = the.claimable([unit[0].queue], tasks, rooms)
            the.check_order(unit[0], rivals)
            the.start(unit, rivals, rooms, len(unit) if members else 1)
            offset, slots = offset + len(unit), slots - (len(unit) if members else 1)
        the.check_shared_limits(queues, tasks, rooms, {the.jobs[job_id].task for job_id, _, _ in claimed}, slots)
        if the.claimable(queues, tasks, self.less_what_is_kept(rooms, queues)):
            assert more, "a claimer was told that there is nothing more"
            assert slots == 0, "a claimer was left with a free slot"
        for job_id, claim, value in claimed:
            assert claim > self.last_claim
            assert value in (None, the.jobs[job_id].value)
            the.jobs[job_id].claim = self.last_claim = claim

    def less_what_is_kept(self, rooms, queues):
        """A limit that spans queues may keep room for others that are in line for it."""
        rooms = dict(rooms)
        for gate, line in self.client.hgetall(self.transport.keys.prefix + "waiters").items():
            kept = sum(entry[0] not in queues for entry in orjson.loads(line))
            for name in rooms:
                if gate.decode() == ":".join(name):
                    rooms[name] -= kept
                elif gate == b"namespace" and self.model.namespace_room() <= kept:
                    rooms[name] = 0
        return rooms

    def hire(self, number):
        weights, known = PROFILES[number]
        defaults = {task: DEFAULTS[task] for task in known}
        real = leases.Lease(f"worker{number}/{next(self.numbers)}", WORKER_LEASE * 1000, weights, defaults)
        with self.sending():
            self.transport.perform(leases.open_lease(real))
        self.doors.append(door := Subscription(self.transport, [self.transport.keys.jobs_channel(real.id, 0)]))
        door.open()
        return Worker(real, self.model.open_lease(WORKER_LEASE, LOOKS), door)

    def awaits_its_timer(self, job):
        """A group that is ripe by time alone, like a delayed job, lines up only when a claimer's timer fires."""
        if job.state != "aggregating" or len(self.model.members(job)) >= BATCH_SIZE:
            return False
        due = f"{self.transport.keys.prefix}due:{job.queue}"
        return self.client.zscore(due, f"g{job.task}\t{job.group}") is not None

    def let_in(self, worker):
        """Takes what an enqueue has handed straight to the slot that this worker offered."""
        the, messages = self.model, []
        worker.door.ping()
        while True:
            messages += (heard := worker.door.run()).messages
            if heard.pong:
                break
        for _, claim, seq, job_id, payload, _ in map(leases.handed_over, messages):
            job, rooms = the.jobs[job_id], the.rooms()
            assert worker.offers == 1 and worker.lease.alive
            assert job.queue in worker.real.queues
            rivals = the.claimable([job.queue], worker.real.tasks, rooms)
            assert [one for one in rivals if not self.awaits_its_timer(one)] == [job]
            assert claim > self.last_claim
            assert self.codec.decode_call(payload)[0][0] == job.value if payload else LARGE in job.value
            the.start([job], [], rooms)
            job.lease, job.claim, self.last_claim, worker.offers = worker.lease, claim, claim, 0
            worker.held.append((job, seq, claim))

    def untimed_sleep(self, worker):
        """In ms. Redis sets no timer for 2 s or more, nor while a process that has vanished keeps the time."""
        keeper = self.client.hget(self.transport.keys.prefix + "timekeepers", worker.real.profile)
        return 2000 if keeper is None or worker.real.id.encode() in keeper else 1000

    def tokens(self, worker):
        return [self.transport.keys.prefix + wake_token(queue, worker.real.profile) for queue in worker.real.queues]

    def wire_report(self, kind, delay, result):
        wait = None if delay is None else delay * 1000
        match kind:
            case "complete" if result and len(result) > 65_536:
                return self.transport.run(claims.completed_large(self.codec.encode_value(result)))
            case "complete":
                return claims.completed(self.codec.encode_value(result))
            case "fail" | "reject":
                return claims.failed("no", "a traceback", self.codec, fatal=kind == "reject", delay=wait)
            case "release" | "hold":
                return claims.released(wait, hold_key=kind == "hold")
        return claims.crashed("it died", alone=True)

    @rule(
        number=workers,
        slots=st.integers(0, 4),
        outcomes=st.lists(st.tuples(reports, delays, some((None, "r", "r", "large"))), max_size=4),
        mishap=some((None,) * 6 + ("lost reply", "old epoch")),
    )
    def exchange(self, number, slots, outcomes, mishap):
        worker, the = self.workers[number], self.model
        fields = worker.real.order() | {"slots": slots, "turn": worker.turn, "offer": 1}
        fields["epoch"] = worker.epoch - (mishap == "old epoch")
        endings, refused = [], set()
        for (job, seq, claim), (kind, delay, result) in zip(worker.held, outcomes, strict=False):
            result = LARGE if result == "large" else result
            bare = kind == "complete" and result is None
            endings.append((seq, claim, None if bare else self.wire_report(kind, delay, result)))
            if job.state == "running" and job.claim == claim:
                the.report(job, kind, delay, result)
            else:
                refused.add(claim)
        self.client.delete(*self.tokens(worker))
        ended, bodies, _ = leases.pack_endings(endings)
        header, *brought = self.transport.perform(leases.exchange(fields | ended, bodies))
        header = orjson.loads(header)
        the.housekeep()
        assert set(header.get("refused", ())) == refused
        assert header.get("lost", False) == (not worker.lease.alive)
        if mishap != "lost reply":
            del worker.held[: len(outcomes)]
        worker.asleep_until = 0
        if mishap == "old epoch" or not worker.lease.alive:
            assert header["stale"] and not brought
            if not worker.lease.alive:
                self.workers[number] = self.hire(number)
            return
        kinds, indexes, seqs, ids, payloads, _ = brought or [[], [], b"", b"", [], []]
        seqs, ids = seqs.split(), ids.split()
        for job_id, index in zip(ids, indexes or [0] * len(ids), strict=True):
            job, kind = the.jobs[job_id.decode()], orjson.loads(kinds[index])
            assert (kind["queue"], kind["task"], kind.get("retries", 0)) == (job.queue, job.task, job.retries)
        values = [self.codec.decode_call(payload)[0][0] if payload else None for payload in payloads]
        claimed = list(zip(map(bytes.decode, ids), itertools.count(header.get("first", 0)), values, strict=False))
        groups, more = header.get("groups", ()), header.get("more")
        self.take(claimed, groups, worker.real.queues, worker.real.tasks, slots + worker.offers, more, members=False)
        worker.offers += header["offers"]
        assert worker.offers in (0, 1)
        for seq, (job_id, claim, _) in zip(seqs, claimed, strict=True):
            the.jobs[job_id].lease = worker.lease
            if mishap != "lost reply":
                worker.held.append((the.jobs[job_id], seq.decode(), claim))
        worker.turn = header["turn"]
        worker.asleep_until = 0 if more else the.now + header.get("wait", self.untimed_sleep(worker)) / 1000
        if mishap == "lost reply":
            self.reconcile(worker)

    @rule(
        orders=st.lists(st.tuples(tasks, queues, features), max_size=3),
        seconds=some((0, 1, 2)),
        number=workers,
        slots=st.integers(1, 4),
        outcomes=st.lists(st.tuples(reports, delays, some((None, "r"))), min_size=1, max_size=4),
    )
    def ordinary_work(self, orders, seconds, number, slots, outcomes):
        """Hypothesis leaves some rules out of each example; this keeps jobs flowing in most."""
        self.time_passes(seconds)
        self.renew(number)
        self.exchange(number, slots, outcomes, None)
        self.agrees_with_the_model()  # it may have trimmed a job that an order would depend on
        self.enqueue(orders)

    @rule(number=workers, heir=workers, kind=reports)
    def stalled_worker_reports_late(self, number, heir, kind):
        """Its supervisor takes its jobs back, they are claimed again, and then it reports on its old claims."""
        self.enqueue([("one", "a", {"priority": 5})])
        self.exchange(number, 2, [], None)
        worker = self.workers[number]
        stale = len(worker.held)
        self.raise_epoch(worker)
        with self.sending():
            self.transport.run(leases.fence(worker.real.id, worker.epoch, 0))
        for job in self.model.where("running", lease=worker.lease):
            self.model.report(job, "release")
        self.exchange(heir, 2, [], None)
        self.exchange(number, 0, [(kind, None, None)] * stale, None)

    def raise_epoch(self, worker):
        worker.epoch, worker.offers = worker.epoch + 1, 0
        worker.door.channels = [self.transport.keys.jobs_channel(worker.real.id, worker.epoch)]
        worker.door.open()

    def reconcile(self, worker):
        self.raise_epoch(worker)
        keep = [claim for _, _, claim in worker.held]
        with self.sending():
            self.transport.perform(leases.reconcile(worker.real.id, worker.epoch, keep=keep, highest=0))
        for job in self.model.where("running", lease=worker.lease):
            if job.claim not in keep:
                self.model.report(job, "release")

    @rule(number=workers)
    def renew(self, number):
        worker = self.workers[number]
        with self.sending():
            news = self.transport.run(
                leases.renew(f"worker{number}", {"leases": [worker.real.id]}, WORKER_LEASE * 1000, None)
            )
        assert news.lost == ([] if worker.lease.alive else [worker.real.id])
        asked = self.model.where("running", lease=worker.lease, cancel_asked=True)
        assert {claim for _, claim, _ in news.cancels} == {job.claim for job in asked}
        worker.lease.ends, worker.lease.looks_left = self.model.now + WORKER_LEASE, LOOKS

    @rule(number=workers, how=some(("stopped", "crashed", "vanished")))
    def worker_is_replaced(self, number, how):
        worker = self.workers[number]
        worker.door.close()
        (channel,) = worker.door.channels
        wait_for(lambda: not self.client.pubsub_shardnumsub(channel)[0][1])
        if how != "vanished":
            busy = [claim for _, _, claim in worker.held[:1] if how == "crashed"]
            running = [(claim, claim, claims.crashed("it died", alone=True)) for claim in busy]
            with self.sending():
                self.transport.run(leases.close_lease(worker.real.id, running))
            self.model.close_lease(worker.lease, lambda job: "crash" if job.claim in busy else "release")
        self.workers[number] = self.hire(number)

    @rule(names=some((["a"], ["b"], QUEUES)), count=st.integers(1, 4), length=some((1, 3, None)))
    def shell_claim(self, names, count, length):
        plan = claims.claim(
            dict.fromkeys(names, 1), "shell", count, length and length * 1000, self.codec, carry_out, waiting=False
        )
        with self.sending():
            brought = self.transport.run(plan)
        self.model.housekeep()
        claimed = [(job.id, job.claim, self.codec.decode_call(job.payload)[0][-1]) for job, _ in brought.jobs]
        self.take(claimed, brought.groups, names, TASKS, count, brought.more, members=True)
        for info, receipt in brought.jobs:
            job = self.model.jobs[info.id]
            job.lease = self.model.open_lease(length)
            self.receipts.append((job, job.lease, receipt))
            if job.takes and job.takes.state == "complete":
                assert self.codec.decode_call(info.payload)[0][0] == job.takes.result

    @rule(number=picks, kind=some(("complete", "fail", "release", "reject", "touch")), delay=delays)
    def shell_report(self, number, kind, delay):
        if not self.receipts:
            return
        (job, lease, receipt), consumer = pick(self.receipts, number), self.queue.consumer
        with self.sending():
            if kind == "complete":
                (outcome,) = consumer.ack(receipt, result="acked")
            elif kind == "touch":
                (outcome,) = consumer.touch(receipt)
            elif kind == "reject":
                (outcome,) = consumer.nack(receipt, dead=True)
            else:
                (outcome,) = consumer.nack(receipt, delay=delay, release=kind == "release")
        if not lease.alive:
            assert isinstance(outcome.error, LeaseLost | JobNotFound)
            self.receipts.remove((job, lease, receipt))
            return
        assert outcome.error is None
        if kind == "touch":
            lease.ends = self.model.now + (lease.length or math.inf)
        else:
            self.model.report(job, kind, delay, "acked")
            lease.alive = False

    # Operators

    @rule(
        action=some(("cancel", "delete", "bury", "run", "reschedule", "move", "replay", "replay")),
        numbers=st.lists(picks, min_size=1, max_size=3),
        delay=some((0, 2)),
        to=some(QUEUES),
    )
    def operate(self, action, numbers, delay, to):
        pool = (action == "replay" and self.model.where("dead")) or self.model.where()
        if not pool:
            return
        jobs = list(dict.fromkeys(pick(pool, number) for number in numbers))
        call = self.queue.dlq.replay if action == "replay" else getattr(self.queue.jobs, action)
        with self.sending():
            outcomes = call(*jobs, **{"reschedule": {"delay": delay}, "move": {"to": to}}.get(action, {}))
        pinned = [job for job in jobs if action == "delete" and job.state == "complete" and self.model.is_pinned(job)]
        expected = [job not in pinned and self.model.operate(action, job, delay, to) for job in jobs]
        assert [outcome.error is None for outcome in outcomes] == expected

    @rule()
    def reap(self):
        """Also comes before each change of a setting, which does housekeeping only if some is due."""
        with self.sending():
            self.queue.consumer.reap()
        self.model.housekeep()
        self.agrees_with_the_model()

    @rule(queue=some((None, *QUEUES)))
    def read_stats(self, queue):
        """A job that is due is ready, whether or not a claimer has come by."""
        the, counts = self.model, self.queue.stats(queue)
        jobs = [job for job in the.where("ready", "scheduled", "retry") if queue in (None, job.queue)]
        waiting = [job.state for job in jobs if job.state != "ready" and job.due > the.now]
        assert (counts.scheduled, counts.failed) == (waiting.count("scheduled"), waiting.count("retry"))
        assert counts.ready + counts.throttled == len(jobs) - len(waiting)

    @rule(gate=some([("queue", name) for name in QUEUES] + [("task", name) for name in TASKS]))
    def pause_or_resume(self, gate):
        self.reap()
        gate = min(self.model.paused, default=gate)
        subject = self.queue.queues if gate[0] == "queue" else self.queue.tasks
        with self.sending():
            (subject.resume if gate in self.model.paused else subject.pause)(gate[1])
        self.model.paused ^= {gate}

    @rule(queue=queues, limits=st.fixed_dictionaries({}, optional=LIMITS))
    def limit_queue(self, queue, limits):
        self.reap()
        with self.sending():
            self.queue.overrides.set_queue(queue, QueueSettings(burst=model.BURST, **limits))
        self.model.set_limits("queue", queue, limits)

    @rule(
        task=tasks,
        limits=st.fixed_dictionaries({}, optional=LIMITS | {"priority": some((0, 3)), "max_retries": some((0, 2))}),
    )
    def limit_task(self, task, limits):
        self.reap()
        if task == BATCH_TASK:
            limits.pop("priority", None)
        with self.sending():
            self.queue.overrides.set_task(task, TaskSettings(burst=model.BURST, **limits))
        self.model.set_limits("task", task, limits)

    @rule(quota=st.fixed_dictionaries({}, optional={"max_running": some((1, 3)), "max_pending": some((6, 20))}))
    def set_quota(self, quota):
        self.reap()
        with self.sending():
            self.queue.quota.set(Quota(**quota))
        self.model.quota = quota

    @rule(ttl=some((2, 60)), dead_ttl=some((None, 3)))
    def set_retention(self, ttl, dead_ttl):
        self.reap()
        with self.sending():
            self.queue.retention.set(Retention(ttl=ttl, dead_ttl=dead_ttl))
        self.model.ttl, self.model.dead_ttl = ttl, dead_ttl
        self.reap()
        self.reap()  # the first may have unpinned some
        assert not [job for job in self.model.where() if self.model.may_be_trimmed(job)]

    @invariant()
    def agrees_with_the_model(self):
        the = self.model
        the.settle()
        stored = {job.id: job for job in check_invariants(self.client, self.namespace).values()}
        for job in sorted(the.where(), key=lambda job: job.state != "dead"):
            if job.id not in stored:
                assert the.may_be_trimmed(job), f"lost: {job}"
                del the.jobs[job.id]
        found = {name: (job.state, job.queue, job.retries, job.x.get("lost", 0)) for name, job in stored.items()}
        assert found == {name: (job.state, job.queue, job.retries, job.lost) for name, job in the.jobs.items()}
        assert all(stored[job.id].due == job.due * 1000 for job in the.where("scheduled", "retry"))
        assert all(stored[job.id].returned == (job.result is not None) for job in the.where("complete"))
        the.forget_idle_keys()
        self.no_worker_sleeps_through_work()

    def no_worker_sleeps_through_work(self):
        the = self.model
        for worker in self.workers:
            queues, tasks = worker.real.queues, worker.real.tasks
            due = [job for job in the.where("scheduled", "retry") if job.due <= the.now and job.queue in queues]
            if (
                worker.lease.alive
                and the.now < worker.asleep_until
                and (due or the.claimable(queues, tasks, self.less_what_is_kept(the.rooms(), queues)))
            ):
                assert self.client.exists(*self.tokens(worker)), "no wake-up was left"


@pytest.mark.timeout(0 if "FLEXIQ_TEST_EXAMPLES" in os.environ else 120)
def test_the_scripts_do_what_the_model_does(server, namespace, monkeypatch):
    clock.take_over(monkeypatch)
    client = server.client(namespace)
    run_state_machine_as_test(
        seed(int(os.environ.get("FLEXIQ_TEST_SEED", 1)))(lambda: Machine(client, namespace)),
        settings=settings(
            max_examples=int(os.environ.get("FLEXIQ_TEST_EXAMPLES", 50)),
            stateful_step_count=60,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
            # Shrinking takes minutes, so it is for those who ask.
            phases=[Phase.generate, *([Phase.shrink] if "FLEXIQ_TEST_SHRINK" in os.environ else [])],
            report_multiple_bugs=False,
        ),
    )
