"""The process that runs no task code: it keeps the leases, replaces children and shuts down."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty
from time import monotonic

from flexiq_redis import __version__
from flexiq_redis.model.errors import FlexiqError
from flexiq_redis.model.names import BUILT_IN
from flexiq_redis.store import jobs, leases
from flexiq_redis.store.leases import News
from flexiq_redis.store.plan import Fields, Plan
from flexiq_redis.worker import logs
from flexiq_redis.worker.app import App
from flexiq_redis.worker.child_handle import ChildHandle
from flexiq_redis.worker.config import WorkerConfig
from flexiq_redis.worker.lease_renewer import LeaseRenewer
from flexiq_redis.worker.logs import log
from flexiq_redis.worker.scheduler import Scheduler, release_of

_TICK_SECONDS = 0.05
_FAREWELL_SECONDS = 3.0
_MAX_RESTART_SECONDS = 30.0


class Worker:
    """`Worker(WorkerConfig(app="tasks:queue")).run()` is what `flexiq-redis worker` does."""

    def __init__(self, config: WorkerConfig) -> None:
        self.id = f"{socket.gethostname()}-{os.getpid()}-{os.urandom(2).hex()}"
        self._config = config
        self._app = App.load(config)
        self.core = self._app.queue.core
        self._renewer = LeaseRenewer(self.core.transport, self.id, config.lease_ms, self._describe)
        release = release_of(self._app.queue, config.app) if config.app else None
        self._scheduler = Scheduler(self._app.queue, release, burst=config.burst)
        self._started = time.time_ns() // 1_000_000
        self._children: list[ChildHandle] = []
        self._unclosed: set[str] = set()
        """Leases to renew: those of living children, and of dead ones until Redis has been told."""
        self._wanted = config.processes
        self._stops = 0
        self._stopping = False
        self._kill_at = float("inf")
        self._ever_opened = False
        self._restart_at = self._restart_pause = 0.0

    def stop(self) -> None:
        """As SIGTERM: finishes what is running within the grace. A second call skips the grace."""
        self._stops += 1

    def run(self) -> None:
        """Returns when it has been stopped or drained, or in a burst when the queues are empty."""
        logs.set_up(self._config)
        self.core.transport.run(jobs.ping())
        with self._signals():
            self._scheduler.start()
            self._renewer.start()
            self._announce()
            try:
                while self._tick():
                    with suppress(Empty):
                        self._heed(self._renewer.news.get(timeout=_TICK_SECONDS))
            finally:
                self._scheduler.stop()
                for child in list(self._children):
                    child.kill()
                    self._bury(child)
                if not self._renewer.close(_FAREWELL_SECONDS):
                    log.warning("Redis is out of reach; unfinished jobs will run again when their lease expires")
                else:
                    self._scheduler.hand_over()
        log.info("worker %s has stopped", self.id)

    def _announce(self) -> None:
        """Whoever reads this line can find the worker in Redis, and stop it with a signal."""
        config, core = self._config, self.core
        queues = ", ".join(name if weight == 1 else f"{name}={weight}" for name, weight in self._app.queues.items())
        log.info(
            "worker %s serves %s in namespace %s at %s, %d at a time",
            *(self.id, queues, core.namespace, core.target.where, config.processes * config.concurrency),
        )

    @contextmanager
    def _signals(self) -> Iterator[None]:
        numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, lambda *_: self.stop()) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _describe(self) -> Fields:
        tasks = self._app.tasks
        return {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "version": __version__,
            "queues": self._app.queues,
            "tasks": None if tasks is None else sorted(name for name in tasks if not name.startswith(BUILT_IN)),
            "concurrency": self._config.concurrency,
            "processes": self._config.processes,
            "started": self._started,
            "stopping": self._stopping,
            "opened": {child.lease for child in list(self._children) if child.opened},
            "leases": list(self._unclosed),
        }

    def _tick(self) -> bool:
        """Returns whether there is anything left to supervise."""
        now = monotonic()
        if self._stops and self._kill_at == float("inf"):
            self._kill_at = now + self._config.grace_seconds
            self._begin_stop(f"stopping; running jobs have {self._config.grace_seconds:g} s to finish")
        for child in list(self._children):
            if child.ended:
                self._replace(child, self._bury(child))
            elif self._stops > 1 or now >= self._kill_at:
                child.kill()
            elif fence := child.watch(now):
                self._renewer.do(partial(leases.fence, child.lease, *fence))
        while sum(not child.retired for child in self._children) < self._wanted and now >= self._restart_at:
            try:
                self._children.append(child := ChildHandle(self._config, self.id))
            except OSError as error:  # out of memory or descriptors; the other children may be fine
                self._failed_to_start(f"could not be started ({error})")
                break
            self._unclosed.add(child.lease)
            self._renewer.do(partial(leases.signal, self.id))
        if (
            self._config.burst
            and not (self._children or self._wanted or self._stopping)
            and self._scheduler.made_work()
        ):
            self._wanted = 1
        return bool(self._children or self._wanted)

    def _begin_stop(self, message: str) -> None:
        log.info("%s", message)
        self._stopping, self._wanted = True, 0
        self._renewer.do(partial(leases.signal, self.id))
        for child in self._children:
            child.tell("stop")

    def _heed(self, news: News) -> None:
        if news.draining and not self._stopping:
            self._begin_stop("draining; running jobs may take as long as they need")
        for child in self._children:
            if child.lease in news.lost and not child.killed:
                log.error("the lease of process %d has expired; replacing the process", child.pid)
                child.kill()
            child.cancel({claim: force for lease, claim, force in news.cancels if lease == child.lease})

    def _bury(self, child: ChildHandle) -> str:
        self._children.remove(child)
        how, verdicts = child.bury(self.core.codec)

        def close() -> Plan[None]:
            yield from leases.close_lease(child.lease, verdicts)
            self._unclosed.discard(child.lease)

        self._renewer.do(close)
        return how

    def _replace(self, child: ChildHandle, how: str) -> None:
        self._ever_opened = self._ever_opened or child.opened
        if child.done:
            if self._config.burst and not child.retired:
                self._wanted = max(0, self._wanted - 1)
        elif child.killed:
            return
        elif child.opened:
            self._restart_pause = 0
            log.error("process %d %s", child.pid, how)
        else:
            self._failed_to_start(f"{how} while starting; its error is above")

    def _failed_to_start(self, how: str) -> None:
        if not (self._ever_opened or any(child.opened for child in self._children)):
            raise FlexiqError(f"the worker's process {how}")
        self._restart_pause = min(2 * self._restart_pause + 0.5, _MAX_RESTART_SECONDS)
        self._restart_at = monotonic() + self._restart_pause
        log.error("a process %s; trying again in %g s", how, self._restart_pause)
