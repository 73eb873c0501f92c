"""A deployment with every kind of user on it: producers, a worker, tails and waiters, sync and asyncio."""

import asyncio
import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import aclosing, closing, contextmanager, suppress
from dataclasses import dataclass

from flexiq_redis import Event, Queue
from tests.support.invariants import decode_job, merged, read_namespace
from tests.support.waiting import wait_for
from tests.support.workers import Journal, note, pass_gate

NAMESPACE = "shop"
PATIENCE = 60

app = Queue()


@app.task(name="echo")
def echo(value):
    note("echo")
    return value


@app.task(name="held")
def held():
    note("held")
    pass_gate()
    return "through"


def in_background(function, *args):
    """On a daemon thread, so that a failing test does not hang on it."""
    future = Future()

    def run():
        try:
            result = function(*args)
            future.set_result(asyncio.run(result) if asyncio.iscoroutine(result) else result)
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Tail:
    """Follows every queue until the job `last` completes."""

    def __init__(self, queue, last, *, sync):
        self.seen, self._last = [], last
        self.ended = in_background(self._follow if sync else self._afollow, queue)
        wait_for(lambda: self.seen or (self.ended.done() and self.ended.result()), what="the tail to begin")

    def completed(self):
        return [item.job_id for item in list(self.seen) if isinstance(item, Event)]

    def _take(self, item):
        self.seen.append(item)
        return isinstance(item, Event) and item.job_id == self._last.id

    def _follow(self, queue):
        with closing(queue.events(types=["completed"], notices=True)) as events:
            return any(map(self._take, events))

    async def _afollow(self, queue):
        async with aclosing(queue.aevents(types=["completed"], notices=True)) as events:
            async for item in events:
                if self._take(item):
                    return True


@dataclass
class Site:
    server: object
    queue: Queue
    journal: Journal
    hire: Callable

    def stored(self):
        """The states of jobs by id, read from the node that is really the primary."""
        with self.server.client(NAMESPACE) as client:
            packed = merged(read_namespace(client, NAMESPACE), "jobs")
        return {job.id: job.state for job in itertools.starmap(decode_job, packed.items())}

    def round_trip(self):
        async def asynchronously():
            return await (await self.queue.aenqueue("echo", ["async"])).aresult(PATIENCE)

        large = "x" * 100_000
        assert self.queue.enqueue("echo", [large]).result(PATIENCE) == large
        assert asyncio.run(asynchronously()) == "async"

    def _is_heard_by(self, tails):
        job = self.queue.enqueue("echo", [0])
        job.result(PATIENCE)
        with suppress(AssertionError):
            return wait_for(lambda: all(job.id in tail.completed() for tail in tails), 1)

    @contextmanager
    def audience(self, *, lossless=True):
        """A job runs, is waited for and is tailed throughout the block, and none of them may notice what it does.

        Unless `lossless`, Redis may lose writes in the block, and so a tail may report a gap.
        """
        worker = self.hire()
        job = self.queue.enqueue("held")
        self.journal.wait("held", job)
        waiters = [in_background(job.result, PATIENCE), in_background(job.aresult, PATIENCE)]
        tails = [Tail(self.queue, job, sync=sync) for sync in (True, False)]
        self.round_trip()
        yield
        self.round_trip()
        wait_for(lambda: self._is_heard_by(tails), PATIENCE, "the tails to be live")
        self.journal.open_gate()
        assert [waiter.result(PATIENCE) for waiter in waiters] == ["through", "through"]
        assert len(self.journal.read("held")) == 1
        for tail in tails:
            assert tail.ended.result(PATIENCE)
            if lossless:
                assert sorted(tail.completed()) == sorted(self.stored())
        assert worker.process.poll() is None

    @contextmanager
    def load(self):
        """Sync and asyncio producers work throughout the block. No call may fail, and each job must run once."""
        stop, jobs = threading.Event(), []

        def produce():
            while not stop.is_set():
                jobs.append(self.queue.enqueue("echo", [0]))
                time.sleep(0.005)

        async def aproduce():
            while not stop.is_set():
                jobs.extend(await asyncio.gather(*(self.queue.aenqueue("echo", [0]) for _ in range(2))))
                await asyncio.sleep(0.01)

        def busy():
            goal = len(jobs) + 20
            wait_for(lambda: len(jobs) >= goal or any(producer.done() for producer in producers), PATIENCE)

        producers = [in_background(produce), in_background(aproduce)]
        try:
            busy()
            yield
            busy()
        finally:
            stop.set()
        for producer in producers:
            producer.result(PATIENCE)
        for job in jobs:
            assert job.result(PATIENCE) == 0
        runs = Counter(entry.id for entry in self.journal.read("echo"))
        assert {job.id: runs[job.id] for job in jobs if runs[job.id] != 1} == {}
