"""Holds recent messages for streams to read. Streams that select the same transitions read the same feed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from flexiq_redis.client.events import Selection
from flexiq_redis.model.job import Notice
from flexiq_redis.server.streams.rendering import Item, size_of
from flexiq_redis.server.streams.turns import Waiter
from flexiq_redis.store.events import Message

HELD_BYTES = 16 * 2**20
"""For all feeds together. The largest gives up half, so one that is alone holds as much as Redis does."""


def queue_of(message: Message) -> str:
    text = message[1]
    return text[: text.index(b"\t")].decode()


class Feed:
    """Items are numbered, and each stream remembers the number that it reads next."""

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self.items: dict[int, Item] = {}
        self.first = self.end = self.size = self.streams = 0
        self.waiters: list[Waiter] = []
        """Of the streams that have read everything."""
        self._type_marks = [f"\t{kind}\t".encode() for kind in selection.types or ()]

    def may_want(self, message: Message) -> bool:
        """Judged without decoding it. Rendering leaves out exactly what is not wanted."""
        return not self._type_marks or any(mark in message[1] for mark in self._type_marks)

    def add(self, item: Item) -> None:
        self.items[self.end] = item
        self.end += 1
        self.size += size_of(item)

    def halve(self) -> None:
        goal = self.size // 2
        while self.size > goal:
            self.size -= size_of(self.items.pop(self.first))
            self.first += 1


class Feeds:
    def __init__(self) -> None:
        self.all: dict[Selection, Feed] = {}
        self._by_queue: defaultdict[str | None, set[Feed]] = defaultdict(set)

    def join(self, selection: Selection) -> Feed:
        if (feed := self.all.get(selection)) is None:
            feed = self.all[selection] = Feed(selection)
            for queue in selection.queues or [None]:
                self._by_queue[queue].add(feed)
        feed.streams += 1
        return feed

    def leave(self, feed: Feed) -> None:
        feed.streams -= 1
        if not feed.streams:
            del self.all[feed.selection]
            for queue in feed.selection.queues or [None]:
                self._by_queue[queue].remove(feed)
                if not self._by_queue[queue]:
                    del self._by_queue[queue]

    def _wanting(self, item: Item) -> Iterable[Feed]:
        if isinstance(item, Notice):
            return self.all.values()
        feeds = (*self._by_queue.get(None, ()), *self._by_queue.get(queue_of(item), ()))
        return [feed for feed in feeds if feed.may_want(item)]

    def add(self, items: Sequence[Item]) -> set[Feed]:
        """Returns the feeds that have grown."""
        grown = set()
        for item in items:
            for feed in self._wanting(item):
                feed.add(item)
                grown.add(feed)
        excess = sum(feed.size for feed in self.all.values()) - HELD_BYTES
        while excess > 0:
            largest = max(self.all.values(), key=lambda feed: feed.size)
            excess -= largest.size
            largest.halve()
            excess += largest.size
        return grown
