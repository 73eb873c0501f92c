"""Follows queues, or single jobs, as things happen to them."""

from collections.abc import Container, Iterable, Sequence
from time import monotonic

from flexiq_redis.client.core import Core
from flexiq_redis.model import names
from flexiq_redis.model.errors import FlexiqError, InvalidRequest, JobNotFound, RedisUnavailable
from flexiq_redis.model.job import Event, EventType, JobInfo, Notice
from flexiq_redis.model.units import from_ms
from flexiq_redis.store import events, jobs
from flexiq_redis.store.plan import Emit, Plan, Sleep
from flexiq_redis.transport.inbox import Collect
from flexiq_redis.transport.subscription import PING_EVERY, Blocking, Subscription

MAX_FOLLOWED = 100
_GAP = "missed transitions while disconnected"


def event_types(types: Iterable[str]) -> set[EventType]:
    choices = [kind for kind in EventType if kind is not EventType.SNAPSHOT]
    for name in (types := list(types)):
        if name not in choices:
            raise InvalidRequest(f"unknown event type {name!r:.80}; choose from {', '.join(choices)}")
    return set(map(EventType, types))


class QueueTail:
    """Listens over pub/sub, and after each (re)connection reads what it missed from the stream."""

    def __init__(
        self,
        core: Core,
        queues: Sequence[str] | None,
        types: Iterable[str] | None,
        after: int | None,
        notices: bool,
    ) -> None:
        queues = [queues] if isinstance(queues, str) else queues
        self._queues: Container[str] | None = set(map(names.queue_name, queues)) if queues else None
        self._types = event_types([types] if isinstance(types, str) else types) if types else None
        self._position = None if after is None else names.whole(after, "position", 0, 2**53)
        self._notices = notices
        transport = core.transport
        channels = [transport.keys.events_channel(queue) for queue in (set(queues) if queues else [None])]
        self._subscription = Subscription(transport, channels)

    def mark(self) -> Plan[None]:
        """Fixes where the tail begins."""
        if self._position is None:
            self._position = (yield from events.read(None))[0]

    def _notice(self, notice: Notice) -> Emit:
        return Emit([notice] if self._notices or notice.kind == "gap" else [])

    def _pass_on(self, message: events.Message) -> Emit:
        self._position = message[0]
        return Emit(events.decode(message, self._queues, self._types))

    def _skip_to(self, position: int) -> Emit:
        self._position = position
        return self._notice(Notice("gap", f"{_GAP}; following from now", position=position))

    def _catch_up(self) -> Plan[None]:
        goal = None
        while True:
            position = self._position or 0
            latest, messages = yield from events.read(position)
            goal = latest if goal is None else goal
            # A failover can take the stream back, and trimming takes its start away.
            if latest != position and (not messages or messages[0][0] - len(messages[0][1]) != position):
                yield self._skip_to(latest)
                return
            for message in messages:
                yield self._pass_on(message)
            if (self._position or 0) >= goal:
                return

    def _listen(self) -> Plan[None]:
        subscription, vouched, last = self._subscription, 0, 0
        while True:
            heard = yield subscription
            for message in map(events.split, heard.messages):
                if message[0] <= last:  # the namespace was emptied, and its positions have begun again
                    vouched = 0
                    yield self._skip_to(message[0] - len(message[1]))
                last = message[0]
                if message[0] > (self._position or 0):
                    yield self._pass_on(message)
            if heard.pong:
                # Keeps a quiet queue's position from falling off the stream behind the busy ones.
                self._position = max(self._position or 0, vouched)
                yield self._notice(Notice("idle", position=self._position))
            if monotonic() >= subscription.ping_due:
                vouched = (yield from events.read(None))[0]
                if vouched < (self._position or 0):
                    last = 0
                    yield self._skip_to(vouched)
                yield Blocking(subscription.ping)

    def follow(self) -> Plan[None]:
        yield from self.mark()
        pause = 0.0
        try:
            while True:
                try:
                    yield Blocking(self._subscription.open)
                    yield self._notice(Notice("following", position=self._position or 0))
                    pause = 0
                    yield from self._catch_up()
                    yield from self._listen()
                except OSError as error:
                    wait = f"in {pause:g}s" if pause else "now"
                    yield self._notice(Notice("lost", f"stream lost ({error}); reconnecting {wait}"))
                    yield Sleep(pause)
                    pause = min(max(2 * pause, 0.25), 4)
        finally:
            self._subscription.close()


def _snapshot(job: JobInfo, now: int) -> Event:
    at = job.finished_at or from_ms(now)
    return Event(
        at,
        job.id,
        job.queue,
        job.task,
        EventType.SNAPSHOT,
        job.status,
        job.waiting,
        job.retry_count,
        job.progress,
    )


def follow_jobs(core: Core, job_ids: Sequence[str], notices: bool) -> Plan[None]:
    """Each job's state, then its transitions, until all have ended."""
    ids = list(dict.fromkeys(names.text_name(job_id, "job id") for job_id in job_ids))
    if not 0 < len(ids) <= MAX_FOLLOWED:
        raise InvalidRequest(f"follow from 1 to {MAX_FOLLOWED} jobs, not {len(ids)}")
    inbox = core.inbox
    shown: dict[str, Event | None] = dict.fromkeys(ids)

    def show(event: Event) -> Emit:
        if event.job_id not in shown:
            return Emit([])
        last, shown[event.job_id] = shown[event.job_id], event
        if event.status.ended or event.type is EventType.DELETED:
            del shown[event.job_id]
        same = last and (last.status, last.attempt) == (event.status, event.attempt)
        return Emit([] if same and event.type is EventType.SNAPSHOT else [event])

    with inbox.mailbox(ids) as mailbox:
        # Listening starts first, so that no transition after the first reading is missed.
        yield from jobs.ping()
        yield Collect(inbox, mailbox, 0 if inbox.live else core.transport.silence)
        stale = True
        while shown:
            if stale:
                try:
                    found, now = yield from jobs.watch(list(shown), inbox.name, core.codec)
                except RedisUnavailable as error:
                    yield Emit([Notice("lost", f"stream lost ({error}); reconnecting")] if notices else [])
                    yield Sleep(0.25)
                    continue
                for job_id, job in found.items():
                    if isinstance(job, JobNotFound):
                        del shown[job_id]
                        yield Emit([Notice("not_found", str(job), job_id)])
                    else:
                        yield show(_snapshot(job, now))
            letters = (yield Collect(inbox, mailbox, PING_EVERY)) if shown else []
            stale = None in letters
            for letter in letters:
                if isinstance(letter, FlexiqError):
                    raise letter
                if isinstance(letter, Event):
                    yield show(letter)
            if shown and notices and not letters:
                yield Emit([Notice("idle") if inbox.live else Notice("lost", "stream lost; reconnecting")])
