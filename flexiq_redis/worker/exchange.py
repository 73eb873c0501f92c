"""A child's conversation with Redis, over three sockets.

The direct one reports finished jobs and claims more. When there is nothing to claim, the second is
parked: a blocking pop with an exchange written behind it, so that a new job arrives in one hop. On the
third, a subscription, an enqueue hands its job straight to the slot that this process has offered.
"""

import logging
from os import read
from select import POLLIN, poll
from typing import Any

import orjson

from flexiq_redis.model.errors import FlexiqError, FormatTooNew, LeaseLost, RedisRefused
from flexiq_redis.store import leases
from flexiq_redis.store.leases import Lease
from flexiq_redis.store.plan import Fields
from flexiq_redis.transport.raw_connection import RawConnection
from flexiq_redis.transport.runner import Transport
from flexiq_redis.transport.subscription import NoRoomToListen, Subscription
from flexiq_redis.worker import logs
from flexiq_redis.worker.clock import monotonic, sleep
from flexiq_redis.worker.ledger import Ledger
from flexiq_redis.worker.shared_status import ASKED, GENERATION, OPENED, RETIRED, WORN, SharedStatus, epoch
from flexiq_redis.worker.slots import Slots

_SAFETY_NET_SECONDS = 1.0
_BURST_POLL_SECONDS = 0.1
_REVIEW_SECONDS = 0.005
_CHECK_SECONDS = 0.25
_WORTH_A_SOCKET = 64
# Short jobs will be reported sooner than this, by an exchange that can claim too.
_PARK_AFTER_SECONDS = 0.002


class _Resync(Exception):
    """Raise the epoch, and tell Redis what is really held."""


class Exchanger:
    def __init__(
        self, transport: Transport, lease: Lease, ledger: Ledger, slots: Slots, status: SharedStatus, *, burst: bool
    ) -> None:
        self.leaving = False
        """Set from outside: claim nothing more, and return once all is reported."""
        self._transport = transport
        self._lease = lease
        self._ledger = ledger
        self._slots = slots
        self._cells = status.cells
        self._burst = burst
        # A burst never parks, as it could then end while a parked claim was bringing a job.
        self._quiet_seconds = _BURST_POLL_SECONDS if burst else _SAFETY_NET_SECONDS
        self._direct, self._parked = RawConnection(transport), RawConnection(transport)
        self._handoff = Subscription(transport, [])
        self._order = lease.order()
        self._step = self._turn = 0
        self._skip: dict[str, bool] = {}

    def run(self) -> None:
        """Raises LeaseLost if the lease was reaped."""
        pause = 0.0
        while not (self.leaving and not self._ledger.held):
            try:
                self._reconcile()
                if pause > 0.01:
                    logs.later(logging.INFO, "reconnected to Redis")
                connected = monotonic()
                try:
                    return self._serve()
                finally:
                    pause = 0 if monotonic() - connected > 1 else pause
            except _Resync:
                continue
            except (LeaseLost, FormatTooNew):
                raise
            except (OSError, FlexiqError) as error:
                if pause == 0 or isinstance(error, FlexiqError):
                    logs.later(logging.WARNING, "lost touch with Redis (%s); reconnecting", error)
                sleep(pause)
                pause = min(2 * pause + 0.01, 1)
            finally:
                self._direct.close()
                self._parked.close()
                self._handoff.close()

    def _reconcile(self) -> None:
        """Whatever was claimed by a request whose reply never came is released here."""
        ledger = self._ledger
        if not self._cells[OPENED]:
            self._transport.perform(leases.open_lease(self._lease))
            self._cells[ASKED], self._cells[OPENED] = monotonic(), 1
        self._left, self._generation = self.leaving, self._cells[GENERATION]
        if self._left:
            ledger.give_back_all()
        self._step += 1
        self._order["epoch"] = epoch(self._generation, self._step)
        self._resent = len(ledger.unreported)
        request = leases.reconcile(
            self._lease.id, self._order["epoch"], keep=list(ledger.held), highest=ledger.highest_claim
        )
        self._check(orjson.loads(self._transport.perform(request)))

    def _check(self, header: Fields) -> None:
        if header.get("lost"):
            raise LeaseLost("this process's lease has expired, and its jobs have been given to others")
        if header.get("stale"):
            raise _Resync

    def _open_handoff(self) -> bool:
        if self._left or self._burst or self._lease.tasks is None or self._slots.count < 2:
            return False
        self._handoff.channels = [self._transport.keys.jobs_channel(self._lease.id, self._order["epoch"])]
        try:
            self._handoff.open()
        except (RedisRefused, NoRoomToListen):  # no channels, or no memory; the parked socket serves as well
            return False
        return True

    def _serve(self) -> None:
        ledger, slots, direct, parked = self._ledger, self._slots, self._direct, self._parked
        poller = poll()
        for source in (direct.open(), parked.open(), slots.wake_pipe):
            poller.register(source, POLLIN)
        self._offering = self._open_handoff()
        if handoff := self._offering and self._handoff.fileno():
            poller.register(handoff, POLLIN)
        self._offers = 0
        """Slots that Redis may fill, or has filled, by handing a job over."""
        self._reserved = {direct: (0, 0), parked: (0, 0)}
        self._more, self._emptied, self._reported = True, False, 0
        self._streaming = False
        """A backlog of short jobs is being drained, and both sockets claim, so that Redis is never left waiting."""
        self._due = self._heard_at = check_at = 0.0
        while True:
            now = monotonic()
            if ledger.ahead_count or slots.ready:
                ledger.review(now)
            if slots.finished:
                ledger.collect()
            if ledger.worn_out:
                self._cells[RETIRED] = self._cells[RETIRED] or WORN
            self.leaving = self.leaving or bool(self._cells[RETIRED])
            if self.leaving != self._left or self._cells[GENERATION] != self._generation:
                raise _Resync
            if slots.loans.skip != self._skip:
                self._skip, self._more = slots.loans.skip, True
            if not (ledger.held or direct.busy or parked.busy) and (self._left or (self._burst and self._emptied)):
                return ledger.write_log(now, final=True)
            wait = self._speak(now)
            ledger.write_log(now)
            slots.listening = not direct.busy
            if slots.listening and slots.finished:
                continue
            if ledger.ahead_count or slots.ready:
                wait = min(wait, _REVIEW_SECONDS)
            events = poller.poll(wait * 1000)
            slots.listening = False
            for source, _ in events:
                if source == slots.wake_pipe:
                    read(source, 4096)
                elif source == handoff:
                    self._let_in(readable=True)
                elif (reply := (line := direct if source == direct.fileno() else parked).read()) is not None:
                    self._hear(line, reply)
            if now >= check_at:
                check_at = now + _CHECK_SECONDS
                direct.check(now)
                parked.check(now)
                if self._offering:
                    self._let_in(readable=self._handoff.readable())
                    if now >= self._handoff.ping_due:
                        self._handoff.ping()

    def _let_in(self, *, readable: bool) -> None:
        for message in self._handoff.hear(readable).messages:
            self._ledger.accept_handed_over(message, self._generation)
            self._offers -= 1
            self._heard_at = monotonic()

    def _room(self, now: float) -> tuple[int, int]:
        """The slots, and the jobs ahead, that the next request may claim."""
        if self._left or (self._slots.waking and self._ledger.is_stuck(now)):
            return 0, 0
        free, ahead, most = self._ledger.room()
        free -= self._offers
        for slots, jobs in self._reserved.values():
            free, ahead = free - slots, ahead - jobs
        # A third at a time: one batch runs while Redis prepares the next, with a third waiting its turn there.
        return max(0, free), max(0, min(ahead, (most + 2) // 3))

    def _speak(self, now: float) -> float:
        """Sends what there is to send. Returns how long nothing more will need to be."""
        direct, parked, ledger = self._direct, self._parked, self._ledger
        timer = self._due if parked.busy else min(self._due, self._heard_at + self._quiet_seconds)
        patience = self._heard_at + _PARK_AFTER_SECONDS - now if ledger.ahead_count else 0
        if not direct.busy:
            due = ledger.unreported or now >= timer
            if not (due or self._more) and patience > 0:
                return min(timer - now, patience)
            slots, ahead = self._room(now)
            # A parked claim has been woken for what is left, but only for the slots that it reserved.
            could_claim = self._more and not parked.busy and (slots or self._offers > 0)
            may_offer = self._offering and not self._skip and not self._more
            could_offer = may_offer and parked.busy and slots and self._offers <= 0
            if due or could_claim or could_offer:
                self._due = float("inf")
                self._send(direct, (slots + 1) // 2 if self._streaming else slots, ahead)
        if self._streaming and not parked.busy:
            slots, ahead = self._room(now)
            if slots and ahead >= _WORTH_A_SOCKET:
                self._send(parked, (slots + 1) // 2, ahead)
        if not (parked.busy or self._more or self._burst or patience > 0):
            slots, ahead = self._room(now)
            if slots:
                self._send(parked, (slots + 1) // 2, ahead)
                return 0
            if self._offers > 0 and not direct.busy:  # the last free slot is the parked claim's
                self._send(direct, 0, 0)
        return _CHECK_SECONDS if direct.busy else max(0, min(timer - now, _CHECK_SECONDS))

    def _send(self, line: RawConnection, slots: int, ahead: int) -> None:
        fields = self._order | {"slots": slots, "turn": self._turn}
        if ahead:
            fields["ahead"], fields["short"] = ahead, self._ledger.short
        if self._offering:
            fields["offer"] = 1 if line is self._direct and self._parked.busy else 2
        if self._skip:
            fields["skip"] = self._skip
        if self._left:
            fields["leaving"] = True
        self._reserved[line] = (slots, ahead)
        if line is self._parked:
            line.send(leases.exchange(fields, None if self._more else self._lease.parking(_SAFETY_NET_SECONDS)))
        else:
            endings = [(job.seq, job.claim, job.report) for job in self._ledger.unreported[: leases.MAX_REPORTS]]
            request, self._reported = leases.reporting_exchange(fields, endings)
            line.send(request)

    def _hear(self, line: RawConnection, reply: list[Any]) -> None:
        ledger, header = self._ledger, orjson.loads(reply[0])
        self._reserved[line] = (0, 0)
        self._offers += header.get("offers", 0)
        if len(reply) > 1:
            ledger.accept(header, reply, self._generation)
        if line is self._direct:
            if "refused" in header:
                self._warn_of(header["refused"])
            ledger.acknowledge(self._reported)
            self._resent = max(0, self._resent - self._reported)
        self._check(header)
        now, wait = monotonic(), header.get("wait")
        if not (self._slots.waking and ledger.is_stuck(now)):
            self._cells[ASKED] = now
        self._more, self._turn = header.get("more", False), header.get("turn", 0) % 10**9
        self._emptied = line is self._direct and not (
            self._more or header.get("throttled") or wait == 0 or len(reply) > 1
        )
        self._heard_at, self._streaming = now, self._more and ledger.ahead_count >= _WORTH_A_SOCKET
        if wait is not None and wait < 2000 * _SAFETY_NET_SECONDS:  # or a later reply will say it again
            self._due = min(self._due, now + wait / 1000)

    def _warn_of(self, refused: list[int]) -> None:
        """A report that was sent again, or a job given back twice, is refused harmlessly."""
        ledger = self._ledger
        for job in ledger.unreported[self._resent : self._reported]:
            if job.claim in refused and job.took >= 0:
                logs.later(logging.WARNING, "ended after its claim was lost; the outcome was refused", job=job)
