"""A supervisor's dealings with Redis, on threads, so that an outage never keeps it from watching its children."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from flexiq_redis.model.errors import FlexiqError
from flexiq_redis.store import leases
from flexiq_redis.store.leases import News
from flexiq_redis.store.plan import Fields, Plan
from flexiq_redis.transport.runner import Transport
from flexiq_redis.worker.logs import log

Errand = Callable[[], Plan[Any]]

_MAX_RENEW_SECONDS = 2.0
_RETRY_SECONDS = 0.1


class LeaseRenewer:
    def __init__(self, transport: Transport, worker: str, length: int, describe: Callable[[], Fields]) -> None:
        """`describe` gives the worker's info, with its `leases` and those of them known to be `opened`."""
        self.news: SimpleQueue[News] = SimpleQueue()
        # A dead connection must be noticed, and replaced, well within a lease.
        self._transport = Transport(transport.target, transport.namespace, min(transport.timeout, length / 1000))
        self._worker = worker
        self._length = length
        self._describe = describe
        self._errands: SimpleQueue[Errand | None] = SimpleQueue()
        self._closing = False
        self._tried = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, name="flexiq-renew", daemon=True)
        self._runner = threading.Thread(target=self._run_errands, name="flexiq-errands", daemon=True)

    def start(self) -> None:
        """Returns once the worker is registered, or the first try has failed."""
        self._renewer.start()
        self._runner.start()
        self._tried.wait(self._transport.timeout)

    def do(self, errand: Errand) -> None:
        """Runs a plan that is safe to repeat, until it has gone through."""
        self._errands.put(errand)

    def close(self, seconds: float) -> bool:
        """Finishes the errands and unregisters. Returns whether Redis allowed that in time."""
        self._errands.put(None)
        self._runner.join(seconds)
        self._closing = True
        return not self._runner.is_alive()

    def _keep_renewing(self) -> None:
        wait = None
        while not self._closing:
            info = self._describe()
            opened = info.pop("opened")
            try:
                news = self._transport.run(leases.renew(self._worker, info, self._length, wait))
            except FlexiqError as error:
                log.log(logging.WARNING if wait else logging.DEBUG, "cannot renew leases: %s", error)
                wait = None
                time.sleep(_RETRY_SECONDS)
                continue
            finally:
                self._tried.set()
            self.news.put(News([lease for lease in news.lost if lease in opened], news.cancels, news.draining))
            wait = min(self._length / 4000, _MAX_RENEW_SECONDS)

    def _run_errands(self) -> None:
        while errand := self._errands.get():
            while not self._closing:
                try:
                    self._transport.run(errand())
                    break
                except FlexiqError as error:
                    log.debug("cannot reach Redis: %s", error)
                    time.sleep(_RETRY_SECONDS)
        # The renewal in flight goes first, or it would register the worker again.
        self._closing = True
        with suppress(FlexiqError):
            self._transport.run(leases.signal(self._worker))
            self._renewer.join(1)
            self._transport.run(leases.unregister(self._worker))
        self._transport.close()
