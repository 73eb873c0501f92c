from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from flexiq_redis.features.schedules.cron import Cron
from flexiq_redis.model.errors import InvalidRequest

CHANGES = [
    ("Europe/Berlin", datetime(2027, 3, 28, 1, tzinfo=UTC)),
    ("Europe/Berlin", datetime(2027, 10, 31, 1, tzinfo=UTC)),
    ("America/New_York", datetime(2027, 3, 14, 7, tzinfo=UTC)),
    ("America/New_York", datetime(2027, 11, 7, 6, tzinfo=UTC)),
]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("0 9 * * *", ["01-01 09:00:00", "01-02 09:00:00"]),
        ("30 0 9 * * *", ["01-01 09:00:30", "01-02 09:00:30"]),
        (" @Daily\r\n", ["01-02 00:00:00", "01-03 00:00:00"]),
        ("0 5-5 * * *", ["01-01 05:00:00", "01-02 05:00:00"]),
        ("0 23-1/2 * * *", ["01-01 01:00:00", "01-01 23:00:00"]),
        ("0 0 ? * MON-mon", ["01-04 00:00:00", "01-11 00:00:00"]),
        ("0 0 0 * * 7", ["01-03 00:00:00", "01-10 00:00:00"]),
        ("0 0 * * sat-sun", ["01-02 00:00:00", "01-03 00:00:00", "01-09 00:00:00"]),
        ("0 0 5 * mon", ["01-04 00:00:00", "01-05 00:00:00"]),
        ("0 0 */2 * mon", ["01-11 00:00:00", "01-25 00:00:00"]),
        ("0 0 1-7 * */7", ["01-03 00:00:00", "02-07 00:00:00"]),
        ("0 0 1-31 * mon", ["01-02 00:00:00", "01-03 00:00:00"]),
        ("0 0 9 * 0-6", ["01-02 00:00:00", "01-03 00:00:00"]),
        ("0 0 L * */7", ["01-31 00:00:00", "02-28 00:00:00", "10-31 00:00:00"]),
        ("0 0 * * 5L", ["01-29 00:00:00", "02-26 00:00:00"]),
        ("0 0 L * *", ["01-31 00:00:00", "02-28 00:00:00"]),
        ("0 0 16W * *", ["01-15 00:00:00", "02-16 00:00:00"]),
        ("0 0 * * tue#2", ["01-12 00:00:00", "02-09 00:00:00"]),
        ("0 0 * * L5", ["01-29 00:00:00", "02-26 00:00:00"]),
        ("0 0 29 feb *", ["02-29 00:00:00", "02-29 00:00:00"]),
        ("0 0 30 feb mon", ["02-01 00:00:00", "02-08 00:00:00"]),
    ],
)
def test_expressions_fire_when_they_say(expression, expected):
    ticks = Cron.parse(expression).upcoming(datetime(2027, 1, 1, tzinfo=UTC), len(expected))
    assert [f"{tick:%m-%d %T}" for tick in ticks] == expected


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("0 0 30 2 *", "never comes"),
        ("0 0 31 apr,jun *", "never comes"),
        ("R 0 * * *", "random"),
        ("H(0-5) 0 * * *", "hashed"),
        ("*/90 * * * *", "step in the minute must be 1 to 60"),
        ("*/0 * * * *", "step in the minute"),
        ("0 24 * * *", "hour must be 0 to 23"),
        ("0 0 0 0 * *", "day of the month must be 1 to 31"),
        ("0 0 1 * mon#1", "day of the month must be"),
        ("0 0 0 1 1 * 2030", "not 7"),
        ("", "not 0"),
        ("@reboot", "@daily"),
    ],
)
def test_bad_expressions_are_refused_with_the_cause(expression, cause):
    with pytest.raises(InvalidRequest, match=cause):
        Cron.parse(expression)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("@daily", "at 00:00, every day"),
        ("15 30 9,17 * * mon-fri", "at 09:30:15 and 17:30:15, on Monday to Friday"),
        ("* * * * * *", "every second"),
        ("*/15 9-17 * * sat,sun", "every 15 minutes during hours 9 to 17, on Saturday and Sunday"),
        ("*/25 * * * *", "at minutes 0, 25 and 50 of every hour"),
        ("0 9-17 * * *", "at minute 0 of hours 9 to 17"),
        ("5 * 3 * * *", "at second 5 of every minute during hour 3"),
        ("0 9 1,15 * 5", "at 09:00, on days 1 and 15 of the month and also on every Friday"),
        ("0 9 1-7 * */7", "at 09:00, on days 1 to 7 of the month if that is a Sunday"),
        ("0 9 1,L */6 *", "at 09:00, on day 1 and the last day of the month, in January and July"),
        ("0 9 15W * *", "at 09:00, on the weekday nearest to day 15 of the month"),
        ("0 9 * * tue#2,L7", "at 09:00, on the second Tuesday and the last Sunday of the month"),
    ],
)
def test_an_expression_is_described_in_words(expression, words):
    assert Cron(expression, "Europe/Berlin").describe() == f"{words} (Europe/Berlin)"


@pytest.mark.parametrize("zone", ["Mars/Olympus", "", "Europe", "../UTC", "localtime", None])
def test_unknown_zones_are_refused_by_name(zone):
    with pytest.raises(InvalidRequest, match=f"time zone {zone!r}"):
        Cron.parse("@daily", zone)


def test_a_naive_start_is_refused():
    with pytest.raises(InvalidRequest, match="naive"):
        Cron.parse("@daily").next_after(datetime(2027, 1, 1))


@pytest.mark.parametrize(("zone", "change"), CHANGES)
@pytest.mark.parametrize("expression", ["0 1 * * *", "30 1 * * *", "0 2 * * *", "0 30 2 * * *", "0 3 * * *"])
def test_a_daily_job_fires_once_a_day_when_the_clocks_change(zone, change, expression):
    ticks = Cron.parse(expression, zone).upcoming(change - timedelta(days=2), 5)
    days = [tick.astimezone(ZoneInfo(zone)).date() for tick in ticks]
    assert {later - earlier for earlier, later in pairwise(days)} == {timedelta(days=1)}


def test_a_skipped_time_fires_as_the_clocks_jump():
    zone, change = CHANGES[0]
    assert Cron.parse("30 2 * * *", zone).next_after(change - timedelta(hours=5)) == change


@pytest.mark.parametrize(("zone", "change"), CHANGES)
@pytest.mark.parametrize(("expression", "seconds"), [("*/15 * * * *", 900), ("30 * * * *", 3600), ("* * * * * *", 1)])
def test_intervals_keep_their_real_spacing_when_the_clocks_change(zone, change, expression, seconds):
    spacing = timedelta(seconds=seconds)
    ticks = Cron.parse(expression, zone).upcoming(change - 10 * spacing, 20)
    assert {later - earlier for earlier, later in pairwise(ticks)} == {spacing}


@pytest.mark.parametrize(("zone", "change"), CHANGES)
@pytest.mark.parametrize("expression", ["30 1,2 * * *", "*/20 1-2 * * *", "10 * * * *", "0 */2 * * *"])
def test_the_next_tick_does_not_depend_on_when_one_asks(zone, change, expression):
    cron = Cron.parse(expression, zone)
    ticks = cron.upcoming(change - timedelta(hours=4), 15)
    for minutes in range(-130, 130, 10):
        now = change + timedelta(minutes=minutes, microseconds=-1)
        assert cron.next_after(now.astimezone(ZoneInfo(zone))) == min(tick for tick in ticks if tick > now)
