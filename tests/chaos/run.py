"""Starts a server and workers, and breaks one of them in each round of jobs."""

import itertools
import os
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from random import Random

from flexiq_redis import Queue
from tests.chaos.audit import audit
from tests.chaos.load import Load
from tests.support.invariants import check_invariants
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer
from tests.support.waiting import wait_for
from tests.support.workers import ROOT, WorkerProcess

NAMESPACE = "chaos"
WORKERS = 3
ROUND = 2500
SHORT_LEASE = 2
PATIENCE = 30
"""Seconds without progress after which unfinished jobs count as stranded."""
FAULTS = (
    *("kill_worker", "kill_child", "freeze_worker", "terminate_worker"),
    *("cut_connections", "silence_connections", "flush_scripts", "kill_redis"),
)


def children(worker):
    """The processes in which this worker runs jobs."""
    found = subprocess.run(["pgrep", "-P", str(worker.pid), "-f", "worker.child"], capture_output=True, check=False)
    return [int(pid) for pid in found.stdout.split()]


def signal_each(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


class Rig:
    def __init__(self, stack, folder, random, lease):
        self.ledger = folder / "ledger"
        self.ledger.touch()
        self.server = stack.enter_context(RedisServer("--appendfsync", "always", directory=folder / "redis"))
        self.proxy = stack.enter_context(Proxy(self.server.port))
        self._stack, self._folder, self._random, self._lease = stack, folder, random, lease
        self._numbers = itertools.count()
        self._thaw = None
        self.workers = [self._hire() for _ in range(WORKERS)]

    def _hire(self):
        env = {"PYTHONPATH": str(ROOT), "TEST_LEDGER": str(self.ledger)}
        env |= {"FLEXIQ_REDIS_URL": self.proxy.url, "FLEXIQ_NAMESPACE": NAMESPACE}
        config = {"app": "tests.chaos.tasks:app", "lease": self._lease, "log_level": "warning"}
        worker = WorkerProcess(self._folder / f"worker-{next(self._numbers)}.log", env, config)
        self._stack.callback(worker.close)
        return worker

    def revive(self):
        """As a service manager would. Only a worker that a fault met while it was starting may have given up."""
        for worker in self.workers:
            if worker.process.poll() is not None:
                assert "while starting" in worker.log or "ping()" in worker.log, worker.log[-2000:]
                self._replace(worker)

    def _victim(self):
        """A worker that has got as far as starting its child, and that child."""
        place = self._random.randrange(WORKERS)
        pids = wait_for(lambda: self.revive() or children(self.workers[place]), what="a worker's child")
        return self.workers[place], pids

    def _replace(self, worker):
        self.workers[self.workers.index(worker)] = self._hire()

    def kill_worker(self):
        worker, _ = self._victim()
        worker.kill()
        self._replace(worker)

    def kill_child(self):
        signal_each(self._victim()[1][:1], signal.SIGKILL)

    def terminate_worker(self):
        worker, _ = self._victim()
        worker.signal(signal.SIGTERM)
        self._replace(worker)

    def freeze_worker(self):
        """For anything from a moment to well past the loss of its lease."""
        self.thaw()
        worker, pids = self._victim()
        pids = [worker.pid, *pids]
        signal_each(pids, signal.SIGSTOP)
        self._thaw = threading.Timer(self._random.uniform(0.3, 2.5) * self._lease, signal_each, [pids, signal.SIGCONT])
        self._thaw.start()

    def thaw(self):
        if self._thaw:
            self._thaw.join()

    def cut_connections(self):
        self.proxy.cut()

    def silence_connections(self):
        self.proxy.blackhole()

    def flush_scripts(self):
        self.server.client().script_flush()

    def kill_redis(self):
        self.server.kill()
        time.sleep(self._random.uniform(0, 1))
        self.server.start()


def unfinished(queue):
    counts = queue.stats()
    return counts.pending + counts.running + counts.failed


def wait_until_down_to(rig, queue, most):
    """Returns False if the workers stop making progress first."""
    last, since = None, time.monotonic()
    while (left := unfinished(queue)) > most:
        if left != last:
            last, since = left, time.monotonic()
        elif time.monotonic() - since > PATIENCE:
            return False
        rig.revive()
        time.sleep(0.05)
    return True


def run(folder, *, jobs, seed, faults=True):
    """The seed fixes the jobs and the order of the faults; where they land is up to the scheduler."""
    random, struck, began = Random(seed), Counter(), time.monotonic()
    rounds = max(len(FAULTS), jobs // ROUND)
    plan = itertools.chain.from_iterable(random.sample(FAULTS, len(FAULTS)) for _ in itertools.count())
    with ExitStack() as stack:
        rig = Rig(stack, folder, random, SHORT_LEASE if faults else 15)
        stack.callback(rig.thaw)
        queue = stack.enter_context(Queue(rig.proxy.url, namespace=NAMESPACE))
        observer = stack.enter_context(Queue(rig.server.url, namespace=NAMESPACE, timeout=45))
        producer = stack.enter_context(ThreadPoolExecutor(1))
        load = Load(queue, Random(seed))
        # Jobs are enqueued by name, so the workers must have registered their tasks.
        wait_for(lambda: len(observer.workers.list()) == WORKERS and observer.tasks.list(), 60, "the workers")
        for number in range(1, rounds + 1):
            written = rig.ledger.stat().st_size + random.randint(1, 20 * jobs // rounds + 1)
            filling = producer.submit(load.fill, jobs * number // rounds)
            if faults:
                with suppress(AssertionError):  # the audit will say why nothing runs
                    wait_for(lambda size=written: rig.ledger.stat().st_size >= size, PATIENCE)
                struck[fault := next(plan)] += 1
                getattr(rig, fault)()
            filling.result()
            if not wait_until_down_to(rig, observer, jobs // rounds // 2):
                break
        rig.thaw()
        wait_until_down_to(rig, observer, 0)
        for worker in rig.workers:
            worker.close()
        stored = {job.id: job for job in check_invariants(rig.server.client(), NAMESPACE).values()}
    return audit(load.accepted, rig.ledger, stored, struck, time.monotonic() - began)
