from datetime import UTC, datetime, timedelta, timezone

import pytest

from flexiq_redis.model import units
from flexiq_redis.model.errors import InvalidRequest
from flexiq_redis.model.units import Rate


@pytest.mark.parametrize(
    ("value", "ms"),
    [(0, 0), (2, 2000), (2.007, 2007), (1e-9, 1), (0.0011, 2), (timedelta(microseconds=1001), 2)],
)
def test_durations_round_up_to_milliseconds(value, ms):
    assert units.to_ms(value, "delay") == ms


@pytest.mark.parametrize(
    "value", [True, "5", None, float("nan"), float("inf"), float("-inf"), -1e-9, 0, 10**400, timedelta.max]
)
def test_a_bad_duration_is_refused_by_name(value):
    with pytest.raises(InvalidRequest, match="timeout must be"):
        units.to_ms(value, "timeout", minimum=1)


def test_instants_round_up_and_come_back_in_utc():
    instant = datetime(2026, 9, 10, 20, 40, 44, 357001, timezone(timedelta(hours=2)))
    assert units.format_instant(units.from_ms(units.instant_ms(instant, "at"))) == "2026-09-10T18:40:44.358Z"


@pytest.mark.parametrize(
    "value", [datetime(2030, 1, 1), datetime.min.replace(tzinfo=UTC), datetime(2201, 1, 1, tzinfo=UTC), 5]
)
def test_a_naive_or_distant_instant_is_refused_by_name(value):
    with pytest.raises(InvalidRequest, match=r"^expires "):
        units.instant_ms(value, "expires")


@pytest.mark.parametrize(
    ("text", "shown"),
    [("90s", "1m30s"), ("1.5h", "1h30m"), (" 1h 30m\r\n", "1h30m"), ("250ms", "250ms"), ("0", "0s")],
)
def test_durations_are_read_and_written(text, shown):
    assert units.format_duration(units.parse_duration(text)) == shown
    assert units.parse_duration(shown) == units.parse_duration(text)


def test_instants_and_sizes_are_read():
    assert units.parse_instant("2030-01-01t02:00:00+02:00") == datetime(2030, 1, 1, tzinfo=UTC)
    assert [units.parse_size(text) for text in ("256MiB", "1GB", "1.5 kib", "7")] == [2**28, 10**9, 1536, 7]


@pytest.mark.parametrize(
    ("parse", "text", "hint"),
    [
        (units.parse_duration, "90", "needs a unit, such as 90s"),
        (units.parse_duration, "-5s", "not a duration"),
        (units.parse_duration, "5M", "not a duration"),
        (units.parse_duration, "", "not a duration"),
        (units.parse_duration, "99999999999999d", "10 years"),
        (units.parse_instant, "2030-01-01T00:00:00", "no offset"),
        (units.parse_instant, "2030-02-30T00:00:00Z", "not a real time"),
        (units.parse_instant, "tomorrow", "RFC 3339"),
        (units.parse_size, "-1GB", "not a size"),
    ],
)
def test_malformed_text_gets_a_hint(parse, text, hint):
    with pytest.raises(InvalidRequest, match=hint):
        parse(text)


@pytest.mark.parametrize(
    ("text", "rate", "shown"),
    [
        ("100/min", Rate(100, 60_000), "100/m"),
        ("10/30s", Rate(10, 30_000), "10/30s"),
        ("0/s", Rate(0, 1000), "0/s"),
        ("0.00001/d", Rate(1e-5, 86_400_000), "0.00001/d"),
        ("5 / 90 sec", Rate(5, 90_000), "5/1m30s"),
    ],
)
def test_rates_round_trip(text, rate, shown):
    assert Rate.parse(text) == rate == Rate.parse(shown)
    assert str(rate) == shown


@pytest.mark.parametrize("text", ["-1/s", "100", "1/0s", "1/0", "nan/s", "5/fortnight", "5/30", 5])
def test_a_malformed_rate_is_refused_by_name(text):
    with pytest.raises(InvalidRequest, match=f"{text}'? is not a rate"):
        Rate.parse(text)


def test_control_characters_are_escaped_and_text_is_kept():
    assert units.printable("\x1b[2J\n\x7f\x9b\u202e\ud800") == r"\x1b[2J\n\x7f\x9b\u202e\ud800"
    assert units.printable("Zoë 👩\u200d💻 C:\\tmp") == "Zoë 👩\u200d💻 C:\\tmp"
