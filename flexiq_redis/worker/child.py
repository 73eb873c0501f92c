"""A process that runs tasks. Its main thread keeps time and hears the supervisor; another talks to Redis."""

import asyncio
import logging
import os
import threading
from time import monotonic
from typing import Any, NoReturn

from flexiq_redis.model.errors import FlexiqError
from flexiq_redis.store.leases import Lease
from flexiq_redis.worker import logs
from flexiq_redis.worker.app import App
from flexiq_redis.worker.attempt import Attempts
from flexiq_redis.worker.config import WorkerConfig
from flexiq_redis.worker.exchange import Exchanger
from flexiq_redis.worker.held import Host
from flexiq_redis.worker.ledger import Ledger
from flexiq_redis.worker.logs import log
from flexiq_redis.worker.process_group import Channel, leave_signals_to_parent
from flexiq_redis.worker.sandbox import Sandboxes, run_hooks
from flexiq_redis.worker.shared_status import DONE, HEARTBEAT, SharedStatus
from flexiq_redis.worker.slots import Slots

_TICK_SECONDS = 0.05


def _abort() -> NoReturn:
    """Ends the process with its jobs, without waiting for their threads."""
    logging.shutdown()
    os._exit(1)


class Child:
    def __init__(self, config: WorkerConfig, lease_id: str, channel: Channel, status: SharedStatus) -> None:
        app = App.load(config)
        logs.set_up(config)
        attempts = Attempts(app.queue)
        defaults = None if app.tasks is None else {name: task.defaults_as(name) for name, task in app.tasks.items()}
        lease = Lease(lease_id, config.lease_ms, app.queues, defaults)
        self._channel = channel
        self._cells = status.cells
        self._hooks = app.queue.core.hooks
        self._host = Host(attempts.transport, lease_id)
        self._sandboxes = Sandboxes(config, self._host, attempts)
        self._slots = Slots(config.concurrency, status, attempts, self._sandboxes, config.command)
        self._ledger = Ledger(self._host, app.tasks, self._slots, status)
        self._exchanger = Exchanger(attempts.transport, lease, self._ledger, self._slots, status, burst=config.burst)

    def run(self) -> None:
        run_hooks(self._hooks.on_worker_start, self._await)
        self._cells[HEARTBEAT] = monotonic()
        self._hear_supervisor(0)
        exchanging = threading.Thread(target=self._exchange, name="flexiq-exchange", daemon=True)
        exchanging.start()
        while exchanging.is_alive():
            self._cells[HEARTBEAT] = monotonic()
            self._slots.stop_overdue()
            self._sandboxes.retire()
            self._hear_supervisor(_TICK_SECONDS)
        self._cells[DONE] = monotonic()
        self._sandboxes.retire(every=True)
        run_hooks(self._hooks.on_worker_stop, self._await)

    def _await(self, coroutine: Any) -> None:
        """On the loop that async tasks run on, so that they can use what the hook opens."""
        asyncio.run_coroutine_threadsafe(coroutine, self._slots.loop).result()

    def _exchange(self) -> None:
        try:
            self._exchanger.run()
        except BaseException as error:
            log.error("%s", error, exc_info=not isinstance(error, FlexiqError))
            _abort()

    def _hear_supervisor(self, seconds: float) -> None:
        try:
            while self._channel.poll(seconds):
                self._obey(*self._channel.receive())
                seconds = 0
        except (EOFError, OSError):
            _abort()

    def _obey(self, order: str, claim: int = 0, force: bool = False) -> None:
        if order == "cancel":
            # Noted first, in case the job arrives between these lines.
            self._ledger.early_cancels[claim] = force, monotonic()
            alone = (job for job in self._slots.running if job and job.claim == job.last == claim)
            if job := next(alone, None) or self._ledger.held.get(claim):
                job.cancel(force)
            return
        if order == "stop":
            self._host.stopping = True
            self._sandboxes.announce_stop()
        self._exchanger.leaving = True
        self._slots.ring()


def main(descriptor: int, status_descriptor: int) -> None:
    leave_signals_to_parent()
    channel = Channel(descriptor)
    message = channel.receive()
    config = WorkerConfig.from_message(message)
    status = SharedStatus(status_descriptor, config.concurrency)
    os.close(status_descriptor)
    Child(config, message["lease"], channel, status).run()
