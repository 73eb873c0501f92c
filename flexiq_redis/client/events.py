"""Follows queues, or single jobs, as things happen to them."""

from collections.abc import Container, Iterable, Sequence
from time import monotonic

from flexiq_redis.client.core import Core
from flexiq_redis.model import names
from flexiq_redis.model.errors import FlexiqError, InvalidRequest, JobNotFound, RedisUnavailable
from flexiq_redis.model.job import Event, EventType, JobInfo, Notice
from flexiq_redis.model.units import from_ms
from flexiq_redis.store import events, jobs
from flexiq_redis.store.events import Place
from flexiq_redis.store.plan import Emit, Plan, Sleep
from flexiq_redis.transport.inbox import Collect
from flexiq_redis.transport.subscription import PING_EVERY, Blocking, Subscription

MAX_FOLLOWED = 100
_PAGE = 32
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
        self._place = Place(0 if after is None else names.whole(after, "position", 0, 2**53))
        self._marked = after is not None
        self._notices = notices
        transport = core.transport
        channels = [transport.keys.events_channel(queue) for queue in (set(queues) if queues else [None])]
        self._subscription = Subscription(transport, channels)

    def mark(self) -> Plan[None]:
        """Fixes where the tail begins."""
        if not self._marked:
            self._place, self._marked = (yield from events.read(None)).latest, True

    def _notice(self, notice: Notice) -> Emit:
        return Emit([notice] if self._notices or notice.kind == "gap" else [])

    def _pass_on(self, message: events.Message) -> Emit:
        self._place = events.end_of(message)
        return Emit(events.decode(message, self._queues, self._types))

    def _skip_to(self, place: Place) -> Emit:
        self._place = place
        return self._notice(Notice("gap", f"{_GAP}; following from now", position=place.position))

    def _catch_up(self) -> Plan[None]:
        goal = None
        while True:
            latest, astray, messages = yield from events.read(self._place, _PAGE)
            goal = latest.position if goal is None else goal
            # Lost writes take the stream back, and trimming takes its start away.
            if astray or (events.start_of(messages[0]) if messages else latest.position) != self._place.position:
                yield self._skip_to(latest)
                return
            for message in messages:
                yield self._pass_on(message)
            if self._place.position >= min(goal, latest.position):
                return

    def _listen(self) -> Plan[None]:
        subscription, vouched = self._subscription, Place(0)
        while True:
            heard, checked = (yield subscription), None
            for message in map(events.split, heard.messages):
                # One from behind was caught up on already, or is a late copy that a cluster carried over from
                # its former primary, or shows that the stream has gone back. Only the stream can tell which.
                start = events.start_of(message)
                if start < self._place.position:
                    if checked is self._place or not (yield from events.read(self._place)).astray:
                        checked = self._place
                        continue
                    vouched = Place(0)
                    yield self._skip_to(Place(start))
                yield self._pass_on(message)
            if heard.pong:
                # Keeps a quiet queue's position from falling off the stream behind the busy ones.
                if vouched.position > self._place.position:
                    self._place = vouched
                yield self._notice(Notice("idle", position=self._place.position))
            if monotonic() >= subscription.ping_due:
                vouched, astray, _ = yield from events.read(self._place)
                if astray:
                    yield self._skip_to(vouched)
                yield Blocking(subscription.ping)

    def follow(self) -> Plan[None]:
        yield from self.mark()
        pause = 0.0
        try:
            while True:
                try:
                    yield Blocking(self._subscription.open)
                    yield self._notice(Notice("following", position=self._place.position))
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
