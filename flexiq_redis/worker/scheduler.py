"""A supervisor's thread for what falls due: the ticks of schedules, and the next steps of workflow runs."""

import threading
from contextlib import suppress
from time import monotonic

from flexiq_redis.features.schedules import plans as schedules
from flexiq_redis.features.workflows.advance import advance_due
from flexiq_redis.model.errors import FlexiqError, RedisFull, RedisUnavailable
from flexiq_redis.queue import Queue
from flexiq_redis.store import due
from flexiq_redis.transport.runner import Transport
from flexiq_redis.worker import releases
from flexiq_redis.worker.logs import log
from flexiq_redis.worker.releases import Release, Standing

_SAFETY_NET_SECONDS = 5.0
_RETRY_SECONDS = 0.25
_PARTING_SECONDS = 1.0
# Redis times blocking commands out only this often, so the end of a wait is slept here.
_COARSE_SECONDS = 0.11


class Scheduler:
    """Any number may run at once: each tick and each step is a compare-and-set, on Redis's clock."""

    def __init__(self, queue: Queue, release: Release | None, *, burst: bool = False) -> None:
        """`release` is None for a worker with no app. A burst fires only what is due at its start."""
        shared = queue.core.transport
        self._transport = Transport(shared.target, shared.namespace, shared.timeout, reached=True)
        self._codec = queue.codec
        self._sealers = due.sealers(queue.codec)
        self._release = release
        self._burst = burst
        self._standing: Standing | None = None
        self._declared_at = 0.0
        self._advanced = False
        self._turn = threading.Lock()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="flexiq-scheduler", daemon=True)

    def start(self) -> None:
        self._declare(starting=True)
        with suppress(RedisFull):  # the ticks stay due, and this worker can still make room
            while self._burst and self._look(ticks=True) == 0:
                pass
        self._advanced = False
        self._thread.start()

    def stop(self) -> None:
        """Returns at once. A tick or step in flight is atomic, so the thread may die with the process."""
        self._stopped.set()

    def adopt(self, release: Release | None) -> None:
        """Its next look finds that Redis does not have this one in force, and declares it."""
        self._release = release

    def hand_over(self) -> None:
        """This worker may be the only one that has heard when something falls due, so it wakes another."""
        parting = Transport(self._transport.target, self._transport.namespace, _PARTING_SECONDS, reached=True)
        with suppress(FlexiqError):
            if parting.run(due.take(self._apps, self._sealers, leaving=True)).wait is not None:
                # This worker's own thread may be the one that wakes, and it then ends.
                self._thread.join(_COARSE_SECONDS)
                parting.run(due.take(self._apps, self._sealers, leaving=True))
        parting.close()

    def made_work(self) -> bool:
        """For a burst whose queues are empty: whether a run has moved on since this was last asked."""
        with suppress(FlexiqError):
            self._look(ticks=False)
        with self._turn:
            advanced, self._advanced = self._advanced, False
        return advanced

    @property
    def _apps(self) -> list[str]:
        return ["", self._standing.app] if self._standing else [""]

    def _declare(self, *, starting: bool = False) -> None:
        if self._release is None:
            return
        before, self._declared_at = self._standing, monotonic()
        self._standing = now = self._transport.run(releases.declare(self._release, starting=starting))
        if not now.in_force and starting:
            log.warning(
                "a newer release of %s has run within %g s, so its limits, defaults and schedules stay in force; "
                "set FLEXIQ_RELEASE to a new value to replace them now",
                *(self._release.module, self._release.grace / 1000),
            )
        for name in now.conflicts.keys() - (before.conflicts if before else ()):
            log.error("schedule %r belongs to the app %s; give this one another name", name, now.conflicts[name])

    def _serve(self) -> None:
        wait: float | None = 0
        failing = False
        while not self._stopped.is_set():
            try:
                block = _SAFETY_NET_SECONDS if wait is None else min(wait - _COARSE_SECONDS, _SAFETY_NET_SECONDS)
                if wait and block <= 0 and self._stopped.wait(wait):
                    break
                wait, failing = self._look(ticks=not self._burst, block=max(block, 0)), False
            except Exception as error:
                if not isinstance(error, FlexiqError):
                    log.exception("the scheduler failed, and will try again")
                elif not failing:
                    log.warning("cannot fire schedules or advance workflows for now: %s", error)
                wait, failing = 0, True
                self._stopped.wait(_RETRY_SECONDS if isinstance(error, RedisUnavailable) else 1)
        self._transport.close()

    def _look(self, *, ticks: bool, block: float = 0) -> float | None:
        """Does what is due, after waiting up to `block` seconds for news. Returns how long until more is."""
        release, standing = self._release, self._standing
        who = {"app": standing.app, "release": release.digest, "grace": release.grace} if release and standing else {}
        found = self._transport.run(due.take(self._apps if ticks else [], self._sealers, block, **who))
        with self._turn:
            self._advanced |= bool(self._transport.run(advance_due(found, self._codec)))
        # A name that another app holds may have come free.
        contested = standing and standing.conflicts and monotonic() > self._declared_at + _SAFETY_NET_SECONDS
        if (found.declare or contested) and not self._stopped.is_set():
            self._declare()
            return 0
        for view, payload in found.ticks:
            skipped, problem = self._transport.run(schedules.fire(view, payload, found.now))
            if skipped:
                log.info("schedule %r skips a tick: %s", view["name"], skipped)
            elif problem:
                log.warning("schedule %r is due, and waits: %s", view["name"], problem)
        return 0 if found.ticks else found.wait
