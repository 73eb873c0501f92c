"""Cron expressions, and when they fire in a time zone.

croniter only matches wall-clock times here. What a change of the clocks means is decided in this file.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from flexiq_redis.features.schedules import cron_words
from flexiq_redis.model.errors import InvalidRequest

_SECOND = timedelta(seconds=1)
_MAX_LENGTH = 1000
_NEVER = "it names a date that never comes"
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True, slots=True)
class _Column:
    name: str
    low: int
    high: int
    words: tuple[str, ...] = ()
    special: str = ""  # what the whole column may be, besides a list of ranges


_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_NTH_WEEKDAY = rf"(?:(?:[0-7]|{'|'.join(_WEEKDAYS)})#[1-5]|l[0-7]|[0-7]l)"
_COLUMNS = (
    _Column("second", 0, 59),
    _Column("minute", 0, 59),
    _Column("hour", 0, 23),
    _Column("day of the month", 1, 31, special=r"\?|(?:[0-9]{1,2},)*l|[0-9]{1,2}w"),
    _Column("month", 1, 12, _MONTHS),
    _Column("day of the week", 0, 7, _WEEKDAYS, rf"\?|{_NTH_WEEKDAY}(?:,{_NTH_WEEKDAY})*"),
)


@dataclass(frozen=True, slots=True)
class Cron:
    """Five fields (minute, hour, day, month, weekday), six with seconds first, or a word such as `@daily`.

    As in cron, a day must match both day fields if one of them starts with `*`, and otherwise either.

    A set time of day fires once when the clocks change: at the first pass if it is repeated, and as the
    clocks jump if it is skipped. An interval (every hour, or `*` or a step in the minutes or seconds) keeps
    its real spacing, so it fires in both passes of a repeated hour and not at all in a skipped one.
    """

    expression: str
    timezone: str = "UTC"
    _columns: list[str] = field(init=False, repr=False, compare=False)
    _either_day: bool = field(init=False, repr=False, compare=False)
    _patterns: list[str] = field(init=False, repr=False, compare=False)
    """It fires when any of them matches in every column."""
    _zone: tzinfo = field(init=False, repr=False, compare=False)
    _is_interval: bool = field(init=False, repr=False, compare=False)

    @classmethod
    def parse(cls, expression: str, timezone: str = "UTC") -> Self:
        return cls(expression, timezone)

    def __post_init__(self) -> None:
        if not isinstance(self.expression, str) or len(self.expression) > _MAX_LENGTH:
            raise InvalidRequest(f"a cron expression must be text of at most {_MAX_LENGTH} characters")
        object.__setattr__(self, "_zone", _zone(self.timezone))
        try:
            written = _split(self.expression)
            columns = [_expand(text, column) for text, column in zip(written, _COLUMNS, strict=True)]
            if columns[3] != "*" and re.search("[#l]", columns[5]):
                raise ValueError("with # or L in the day of the week, the day of the month must be *")
            if "w" in columns[3] and columns[5] != "*":
                raise ValueError("with W in the day of the month, the day of the week must be *")
            either_day = not any(written[index].startswith(("*", "?")) for index in (3, 5))
            object.__setattr__(self, "_columns", columns)
            object.__setattr__(self, "_either_day", either_day)
            object.__setattr__(self, "_patterns", _patterns(columns, either_day))
        except ValueError as error:
            raise InvalidRequest(f"the cron expression {self.expression!r} is not valid: {error}") from None
        every_hour = columns[2] == "*" or columns[2].count(",") == 23
        stepped = bool(re.search(r"[*/]", written[0] + written[1]))
        object.__setattr__(self, "_is_interval", every_hour or stepped)

    def describe(self) -> str:
        """When it fires, in words."""
        return f"{cron_words.describe(self._columns, either_day=self._either_day)} ({self.timezone})"

    def next_after(self, instant: datetime) -> datetime:
        """The first tick later than `instant`, in UTC."""
        if instant.utcoffset() is None:
            raise InvalidRequest(f"the time {instant} is naive; give it a time zone")
        now = instant.astimezone(UTC).replace(microsecond=0)
        local = now.astimezone(self._zone)
        tick = self._tick(local.replace(tzinfo=None), now)
        twin = local.replace(fold=1).astimezone(UTC)
        if self._is_interval and twin > now:  # the clocks are about to go back over this time
            change = self._change_between(now, twin)
            if tick >= change:
                return self._tick(self._wall(change) - _SECOND, change - _SECOND)
        return tick

    def upcoming(self, instant: datetime, count: int) -> list[datetime]:
        """The next `count` ticks after `instant`, in UTC."""
        ticks = []
        for _ in range(count):
            instant = self.next_after(instant)
            ticks.append(instant)
        return ticks

    def _tick(self, wall: datetime, now: datetime) -> datetime:
        """The first tick that is after `wall` on the clock and after `now` in fact."""
        while True:
            wall = min(_match_after(pattern, wall) for pattern in self._patterns)
            first, second = (wall.replace(tzinfo=self._zone, fold=fold).astimezone(UTC) for fold in (0, 1))
            if second < first:  # the clocks jump over this time
                change = self._change_between(second, first)
                if not self._is_interval:
                    return change
                wall = self._wall(change) - _SECOND
            elif first > now:
                return first
            elif second > now and self._is_interval:
                return second

    def _wall(self, instant: datetime) -> datetime:
        return instant.astimezone(self._zone).replace(tzinfo=None)

    def _change_between(self, before: datetime, after: datetime) -> datetime:
        """The first second at which the zone has the offset that it has at `after`."""
        offset = after.astimezone(self._zone).utcoffset()
        while after - before > _SECOND:
            middle = before + (after - before) // _SECOND // 2 * _SECOND
            if middle.astimezone(self._zone).utcoffset() == offset:
                after = middle
            else:
                before = middle
        return after


def _match_after(pattern: str, wall: datetime) -> datetime:
    from croniter import CroniterBadDateError, croniter

    try:
        matches = croniter(pattern, wall.replace(tzinfo=UTC), day_or=False, second_at_beginning=True)
        return matches.get_next(datetime).replace(tzinfo=None)
    except CroniterBadDateError:
        raise InvalidRequest(_NEVER) from None


def _patterns(columns: list[str], either_day: bool) -> list[str]:
    """croniter has its own idea of when either day will do, so it is asked about each day field apart."""
    *time, day, month, weekday = columns
    patterns = []
    for days in [(day, month, "*"), ("*", month, weekday)] if either_day else [(day, month, weekday)]:
        with suppress(InvalidRequest):
            _match_after(pattern := " ".join([*time, *days]), datetime(2000, 1, 1))
            patterns.append(pattern)
    if not patterns:
        raise ValueError(_NEVER)
    return patterns


def _zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    if name == "localtime":
        raise InvalidRequest("the time zone 'localtime' differs between machines; name one like Europe/Berlin")
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise InvalidRequest(
            f"unknown time zone {name!r}; use an IANA name such as Europe/Berlin "
            "(a machine without a zone database needs 'pip install tzdata')"
        ) from None


def _split(expression: str) -> list[str]:
    text = expression.strip().lower()
    if text.startswith("@") and text not in _SHORTHANDS:
        raise ValueError(f"the shorthands are {', '.join(_SHORTHANDS)}")
    written = _SHORTHANDS.get(text, text).split()
    if len(written) not in (5, 6):
        raise ValueError(
            f"it needs 5 fields (minute hour day month weekday), or 6 with seconds first, not {len(written)}"
        )
    return written if len(written) == 6 else ["0", *written]


def _expand(text: str, column: _Column) -> str:
    """Spell ranges out, because croniter reads `5-5` as everything and accepts random values."""
    if text in ("*", "*/1") or (column.special and re.fullmatch(column.special, text)):
        if column.words is _WEEKDAYS:
            text = re.sub("([0-7])l", r"l\1", text)
        return "*" if text in ("*/1", "?") else text
    values = {value for part in text.split(",") for value in _range(part, column)}
    return ",".join(map(str, sorted(values)))


def _range(part: str, column: _Column) -> list[int]:
    if re.match(r"[rh](?![a-z])", part):
        raise ValueError(f"random and hashed values ({part.upper()!r}) are not supported; name the {column.name}")
    match = re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(?:/([0-9]+))?", part, re.ASCII)
    if not match:
        raise ValueError(f"{part!r} is not a {column.name}, a range or a step")
    first, last, step = match.groups()
    size = 7 if column.words is _WEEKDAYS else column.high - column.low + 1  # Sunday is both 0 and 7
    stride = int(step or 1)
    if not 1 <= stride <= size:
        raise ValueError(f"a step in the {column.name} must be 1 to {size}, as it restarts there, not {step}")
    start = _value(first, column) if first else column.low
    stop = _value(last, column) if last else start
    if not last and (step or not first):
        stop = column.high
    if stop < start:  # 22-2 and fri-mon wrap round
        stop += size
    return [(value - column.low) % size + column.low for value in range(start, stop + 1, stride)]


def _value(text: str, column: _Column) -> int:
    if text in column.words:
        return column.words.index(text) + column.low
    if not text.isdigit() or not column.low <= int(text) <= column.high:
        raise ValueError(f"the {column.name} must be {column.low} to {column.high}, not {text!r}")
    return int(text)
