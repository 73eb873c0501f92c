"""Durations, instants, sizes and rates, as people write them and as Redis stores them."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Self

from flexiq_redis.model.errors import InvalidRequest

Duration = float | timedelta

MAX_DURATION_MS = 3653 * 86_400_000  # ten years, with their leap days

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_INSTANT = datetime(2201, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_MICROSECOND = timedelta(microseconds=1)

_NUMBER = r"(?:[0-9]{1,20}(?:\.[0-9]{1,20})?|\.[0-9]{1,20})"
_UNIT_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_DURATION_PART = rf"({_NUMBER})(ms|[dhms]) *"
_PERIOD_WORDS = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hr": "h", "hour": "h", "day": "d"}
_INSTANT = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(Z|[+-]\d\d:[0-5]\d)?"
_UNPRINTABLE = "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def to_ms(value: Duration, name: str, *, minimum: int = 0) -> int:
    """Whole milliseconds, rounded up, for the option called `name`."""
    if isinstance(value, timedelta):
        micros: float = value // _MICROSECOND
    elif isinstance(value, (int, float)) and not isinstance(value, bool) and value == value:
        micros = value * 1_000_000
    else:
        raise InvalidRequest(f"{name} must be a number of seconds or a timedelta, not {value!r}")
    if micros > MAX_DURATION_MS * 1000:
        raise InvalidRequest(f"{name} must be at most 10 years, not {_shown(value)}")
    # Rounding to microseconds first keeps float noise (2.007 * 1000 > 2007) from adding a millisecond.
    ms = max(1, -(-round(micros) // 1000)) if micros > 0 else 0
    if micros < 0 or ms < minimum:
        least = format_duration(minimum * _MILLISECOND)
        raise InvalidRequest(f"{name} must be at least {least}, not {_shown(value)}")
    return ms


def _shown(value: Duration) -> str:
    return format_duration(value) if isinstance(value, timedelta) else f"{value!r} seconds"


def instant_ms(value: datetime, name: str) -> int:
    """Milliseconds since 1970, rounded up, for the option called `name`."""
    if not isinstance(value, datetime):
        raise InvalidRequest(f"{name} must be a datetime with a time zone, not {value!r}")
    if value.utcoffset() is None:
        raise InvalidRequest(f"{name} is naive ({value}); give it a time zone, such as tzinfo=datetime.UTC")
    if not _EPOCH <= value < _LAST_INSTANT:
        raise InvalidRequest(f"{name} must fall in the years 1970 to 2200, not {value.isoformat()}")
    return -((_EPOCH - value) // _MILLISECOND)


def from_ms(ms: float) -> datetime:
    return _EPOCH + timedelta(milliseconds=ms)


def parse_duration(text: str) -> timedelta:
    """Read `90s`, `1h30m`, `250ms`, `7d` or `1.5h`."""
    text = text.strip()
    if text == "0":
        return timedelta(0)
    if re.fullmatch(_NUMBER, text):
        raise InvalidRequest(f"the duration {text!r} needs a unit, such as {text}s, {text}m or {text}ms")
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise InvalidRequest(f"{text!r} is not a duration; write it like 250ms, 90s, 5m, 1h30m or 7d")
    ms = sum(Decimal(number) * _UNIT_MS[unit] for number, unit in re.findall(_DURATION_PART, text))
    if ms > MAX_DURATION_MS:
        raise InvalidRequest(f"the duration {text!r} is above the limit of 10 years")
    return timedelta(microseconds=math.ceil(ms * 1000))


def format_duration(value: timedelta) -> str:
    """The form that `parse_duration` reads, to the millisecond: `1h30m`, `1s500ms`, `0s`."""
    left = -(-abs(value // _MICROSECOND) // 1000)
    text = "-" if value.days < 0 else ""
    for unit, size in _UNIT_MS.items():
        count, left = divmod(left, size)
        if count:
            text += f"{count}{unit}"
    return text or "0s"


def parse_instant(text: str) -> datetime:
    """Read an RFC 3339 time, which must have an offset, and give it in UTC."""
    match = re.fullmatch(_INSTANT, text.strip().upper(), re.ASCII)
    if not match:
        raise InvalidRequest(f"{text!r} is not an RFC 3339 time; write it like 2030-01-31T09:00:00Z")
    if not match[1]:
        raise InvalidRequest(f"the time {text!r} has no offset; add Z for UTC, or one such as +02:00")
    try:
        return datetime.fromisoformat(match[0]).astimezone(UTC)
    except (ValueError, OverflowError) as error:
        raise InvalidRequest(f"{text!r} is not a real time: {error}") from None


def format_instant(value: datetime) -> str:
    return value.astimezone(UTC).isoformat(timespec="milliseconds").removesuffix("+00:00") + "Z"


def parse_size(text: str) -> int:
    """Read `4096`, `256MiB` (powers of 1024) or `1GB` (powers of 1000) as bytes."""
    match = re.fullmatch(rf"({_NUMBER}) *(?:b|([kmgt])(i?)b)?", text.strip().lower())
    if not match:
        raise InvalidRequest(f"{text!r} is not a size; write it like 4096, 64KiB, 256MiB or 1GB")
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return math.ceil(Decimal(number) * Decimal(1024 if binary else 1000) ** power)


@dataclass(frozen=True, slots=True)
class Rate:
    """`count` jobs in each `period_ms`. A count of 0 lets none pass."""

    count: float
    period_ms: int

    def __post_init__(self) -> None:
        if not 0 <= self.count < math.inf or self.period_ms < 1:
            raise InvalidRequest(f"a rate needs a count of 0 or more and a period of 1ms or more, not {self!r}")

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `50/s`, `100/min`, `10/h`, `5/d` or `10/30s`."""
        hint = f"{text!r} is not a rate; write a count of 0 or more and a period, like 50/s, 100/m or 10/30s"
        match = isinstance(text, str) and re.fullmatch(rf"({_NUMBER}) */ *(.+)", text.strip())
        if not match:
            raise InvalidRequest(hint)
        period = re.sub(r" *([a-z]+)", lambda word: _PERIOD_WORDS.get(word[1], word[1]), match[2])
        try:
            length = parse_duration(f"1{period}" if period in _UNIT_MS else period)
            return cls(float(match[1]), to_ms(length, "period", minimum=1))
        except InvalidRequest:
            raise InvalidRequest(hint) from None

    def __str__(self) -> str:
        period = format_duration(self.period_ms * _MILLISECOND)
        if self.period_ms in _UNIT_MS.values():
            period = period.removeprefix("1")
        return f"{Decimal(repr(self.count)).normalize():f}/{period}"


def printable(text: str) -> str:
    """Escape whatever could steer a terminal or break a line, newlines and tabs included."""
    if text.isprintable():
        return text
    return re.sub(_UNPRINTABLE, lambda match: ascii(match[0])[1:-1], text)
