"""What a child says to Redis next, and how far it claims ahead. Neither needs a server."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flexiq_redis.worker.decisions import PARK_AFTER_SECONDS, REVIEW_SECONDS, Situation, decide
from flexiq_redis.worker.pace import MAX_AHEAD, SAMPLES_TO_TRUST, Pacing

IDLE = Situation(slots=8, free=8)
BACKLOG = Situation(slots=9, free=9, ahead=900, more=True, streaming=True)


@pytest.mark.parametrize(
    ("situation", "direct", "parked"),
    [
        (IDLE, None, 4),
        (replace(IDLE, may_park=False), None, None),
        (replace(IDLE, more=True), 8, None),
        (replace(IDLE, more=True, free=0.5), None, None),
        (replace(IDLE, more=True, parked_busy=True), None, None),
        (replace(IDLE, unreported=True, free=0), 0, None),
        (replace(IDLE, unreported=True, direct_busy=True, parked_busy=True), None, None),
        (replace(IDLE, parked_busy=True, free=4, may_offer=True), 4, None),
        (replace(IDLE, parked_busy=True, free=3, may_offer=True, offers=1), None, None),
        (replace(IDLE, free=0, offers=1), 0, None),
        (replace(IDLE, parked_busy=True, free=4, timer=0), 4, None),
        (BACKLOG, 3, 3),
        (replace(BACKLOG, direct_busy=True, free=0.5), None, None),
    ],
)
def test_what_each_socket_asks_for(situation, direct, parked):
    assert decide(situation)[:2] == (direct, parked)


def test_a_report_waits_for_company_only_while_no_slot_can_go_idle():
    stocked = Situation(slots=8, free=0, unreported=True, stocked=True, more=True, silent=0.001)
    assert decide(stocked) == (None, None, pytest.approx(REVIEW_SECONDS - 0.001))
    assert decide(replace(stocked, silent=REVIEW_SECONDS)).direct == 0
    assert decide(replace(stocked, stocked=False)).direct == 0


def test_a_brief_job_is_awaited_before_parking():
    assert decide(replace(IDLE, brief=True)) == (None, None, PARK_AFTER_SECONDS)
    assert decide(replace(IDLE, brief=True, silent=PARK_AFTER_SECONDS)).parked == 4


flags = ("stocked", "brief", "unreported", "direct_busy", "parked_busy", "may_park", "may_offer", "more", "streaming")


@settings(max_examples=500, derandomize=True, database=None, deadline=None)
@given(
    st.builds(
        Situation,
        slots=st.integers(1, 20),
        free=st.floats(-2, 20),
        ahead=st.integers(0, MAX_AHEAD),
        offers=st.integers(0, 1),
        silent=st.floats(0, 0.01),
        timer=st.floats(-1, 1),
        **dict.fromkeys(flags, st.booleans()),
    )
)
def test_no_decision_overdraws_the_slots_uses_a_busy_socket_or_sits_on_a_report(situation):
    direct, parked, wait = decide(situation)
    assert (direct or 0) + (parked or 0) <= max(0, situation.free) + 1e-9
    assert not (situation.direct_busy and direct is not None)
    assert not (situation.parked_busy and parked is not None)
    if situation.unreported and not situation.direct_busy and direct is None:
        assert wait <= REVIEW_SECONDS


def measured(seconds, rate, slots=8):
    pacing = Pacing(slots)
    pacing.paces["task"].measure(seconds * SAMPLES_TO_TRUST, SAMPLES_TO_TRUST)
    pacing.rate = rate
    return pacing


@pytest.mark.parametrize(
    ("seconds", "rate", "held"),
    [(0.000_003, 500_000, 8 + MAX_AHEAD), (0.000_003, 10, 8), (0.002, 4000, 34), (60, 500_000, 8)],
)
def test_a_process_holds_what_will_start_within_milliseconds(seconds, rate, held):
    pacing = measured(seconds, rate)
    assert round(8 / pacing.costs(pacing.ahead()).get("task", 1)) == held


def test_nothing_is_claimed_ahead_of_a_task_that_is_unknown_or_has_turned_slow():
    pacing = measured(0.000_003, 50_000)
    pacing.paces["new"].measure(0.000_003, 1)
    assert set(pacing.costs(pacing.ahead())) == {"task"}
    pacing.paces["task"].held = 1
    pacing.distrust()
    assert pacing.costs(pacing.ahead()) == {}


def test_the_rate_fades_when_nothing_completes():
    pacing = measured(0.000_003, 50_000)
    pacing.count(0, 1)
    assert pacing.ahead() == 0
