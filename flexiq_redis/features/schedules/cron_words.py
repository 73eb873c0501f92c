"""Says in English when a cron expression fires."""

from collections.abc import Callable, Sequence
from itertools import groupby, product

_MONTHS = "January February March April May June July August September October November December"
_WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
_ORDINALS = ("first", "second", "third", "fourth", "fifth")
_MAX_LISTED_TIMES = 6


def describe(columns: Sequence[str], *, either_day: bool) -> str:
    """Takes the six columns, each `*`, a list of numbers, or one of the special forms."""
    second, minute, hour, day, month, weekday = columns
    times, days = _times(second, minute, hour), _days(day, weekday, either_day)
    if not days and times[0].isdigit():
        days = "every day"
    months = "" if month == "*" else "in " + _runs(_numbers(month), lambda number: _MONTHS.split()[number - 1])
    return ", ".join(filter(None, [f"at {times}" if times[0].isdigit() else times, days, months]))


def _numbers(column: str, size: int = 0) -> list[int]:
    return list(range(size)) if column == "*" else list(map(int, column.split(",")))


def _listed(words: Sequence[str], joint: str = "and") -> str:
    return f"{', '.join(words[:-1])} {joint} {words[-1]}" if len(words) > 1 else words[0]


def _runs(values: Sequence[int], word: Callable[[int], str] = str, joint: str = "and") -> str:
    words: list[str] = []
    for _, pairs in groupby(enumerate(values), lambda pair: pair[1] - pair[0]):
        run = [word(value) for _, value in pairs]
        words += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    return _listed(words, joint)


def _counted(unit: str, values: Sequence[int]) -> str:
    return f"{unit}{'s' if len(values) > 1 else ''} {_runs(values)}"


def _every(unit: str, values: list[int], size: int) -> str | None:
    """Only for a step that keeps its spacing as the count restarts, which `*/7` does not."""
    step = size // len(values)
    if len(values) == 1 or values != list(range(0, size, step)) or size % step:
        return None
    return f"every {unit}" if step == 1 else f"every {step} {unit}s"


def _times(second: str, minute: str, hour: str) -> str:
    seconds, minutes, hours = _numbers(second, 60), _numbers(minute, 60), _numbers(hour, 24)
    if len(seconds) * len(minutes) * len(hours) <= _MAX_LISTED_TIMES:
        times = product(hours, minutes, seconds)
        return _listed([f"{h:02}:{m:02}" + ("" if seconds == [0] else f":{s:02}") for h, m, s in times])
    units = [("second", seconds, 60), ("minute", minutes, 60), ("hour", hours, 24)]
    (unit, values, size), *larger = units[1:] if seconds == [0] else units
    every = _every(unit, values, size)
    words, repeats = [every or f"at {_counted(unit, values)}"], bool(every)
    for unit, values, size in larger:
        if len(values) < size:
            words.append(f"{'during' if repeats else 'of'} {_counted(unit, values)}")
        elif not repeats:
            words.append(f"of every {unit}")
        repeats = len(values) == size
    return " ".join(words)


def _days(day: str, weekday: str, either: bool) -> str:
    if day == "*":
        return "" if weekday == "*" else f"on {_weekdays(weekday)}"
    if weekday == "*":
        return f"on {_dates(day)}"
    if either:
        return f"on {_dates(day)} and also on every {_weekdays(weekday)}"
    return f"on {_dates(day)} if that is a {_weekdays(weekday, 'or')}"


def _dates(column: str) -> str:
    if column.endswith("w"):
        return f"the weekday nearest to day {int(column[:-1])} of the month"
    numbered = column.rstrip(",l")
    words = [_counted("day", _numbers(numbered))] if numbered else []
    return _listed([*words, "the last day"] if column.endswith("l") else words) + " of the month"


def _weekdays(column: str, joint: str = "and") -> str:
    if "#" in column or "l" in column:
        return _listed([_nth_weekday(part) for part in column.split(",")]) + " of the month"
    from_monday = sorted(number or 7 for number in _numbers(column))
    return _runs(from_monday, lambda number: _WEEKDAYS[number % 7], joint)


def _nth_weekday(part: str) -> str:
    day, _, nth = part.removeprefix("l").partition("#")
    name = _WEEKDAYS[int(day) % 7] if day.isdigit() else next(n for n in _WEEKDAYS if n.lower().startswith(day))
    return f"the {_ORDINALS[int(nth) - 1] if nth else 'last'} {name}"
