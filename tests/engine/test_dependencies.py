import asyncio

import pytest

from flexiq_redis import (
    InvalidRequest,
    JobCancelled,
    JobFailed,
    JobNotFound,
    JobSpec,
    QueueFull,
    Quota,
    Retention,
    WrongState,
    chain,
    chord,
    group,
)
from tests.support import tasks
from tests.support.tasks import add, echo, total
from tests.support.waiting import wait_for


def test_a_job_waits_for_all_its_parents_across_queues(queue, drain):
    parents = [echo.apply_async(queue=name) for name in ("a", "b")]
    child = echo.apply_async(depends_on=parents)
    drain("a")
    assert child.info().waiting == "blocked"
    drain("b")
    assert child.info().waiting == "ready"
    assert echo.apply_async(depends_on=parents).info().waiting == "ready"
    assert echo.apply_async(depends_on=parents, delay=60).info().waiting == "scheduled"


@pytest.mark.parametrize(
    ("action", "reason"), [("bury", "is dead"), ("cancel", "was cancelled"), ("delete", "was deleted")]
)
def test_a_parent_that_will_never_complete_cancels_in_a_cascade(queue, action, reason):
    parent = echo.delay()
    child = echo.apply_async(depends_on=[parent])
    grandchild = echo.apply_async(depends_on=[child], queue="other")
    getattr(queue.jobs, action)(parent)
    with pytest.raises(JobCancelled, match=f"{parent.id} {reason}"):
        child.result(0)
    assert (grandchild.status, grandchild.info().cause) == ("cancelled", parent.id)
    assert echo.apply_async(depends_on=[child]).status == "cancelled"


def test_an_unknown_parent_is_refused(queue):
    with pytest.raises(JobNotFound, match="dependency not found: nobody"):
        echo.apply_async(depends_on=["nobody"])
    assert queue.stats().pending == 0


def test_a_buried_child_waits_again_when_replayed(queue, drain):
    parent = echo.delay()
    child = echo.apply_async(depends_on=[parent], queue="other")
    queue.jobs.bury(child)
    assert queue.dlq.replay(child)[0].job.waiting == "blocked"
    drain()
    assert child.info().waiting == "ready"


def test_a_buried_child_cannot_be_replayed_past_a_dead_parent(queue):
    parent = echo.delay()
    child = echo.apply_async(depends_on=[parent])
    queue.jobs.bury(child, parent)
    assert (child.status, queue.stats().dead) == ("cancelled", 1)


def test_wide_and_deep_graphs_advance_in_bounded_steps(queue, drain):
    parent = echo.delay()
    queue.enqueue_many(echo, [()] * 5000, depends_on=[parent], queue="wide")
    links = [JobSpec(options={"job_id": f"n{n}", "depends_on": [f"n{n - 1}"] if n else None}) for n in range(10_000)]
    queue.enqueue_many(echo, links, queue="deep")
    queue.consumer.claim()[0].ack()
    queue.consumer.claim("deep")[0].nack(dead=True)
    assert 0 < queue.stats("wide").ready <= 1000
    assert 0 < queue.stats("deep").cancelled <= 1000
    assert len(drain("wide", 500)) == 5000
    wait_for(lambda: not queue.consumer.claim("deep") and queue.stats("deep").cancelled == 9999)


def test_flows_nest_and_pass_results_along(queue, start_worker):
    start_worker()
    flows = [
        (add.s(1, 2) | add.s(10) | add.s(100), 113),
        (chain(echo.s(1), echo.si("ignored the one before")), "ignored the one before"),
        (group(echo.s(n) for n in range(3)), [0, 1, 2]),
        (group(echo.s(1)), [1]),
        (chord([add.s(n, n) for n in range(4)], total.s()), 12),
        (chord([], total.s()), 0),
        (chain(echo.s(1), group(add.s(1), chain(add.s(2), add.s(3))), echo.s()), [2, 6]),
        (group(echo.s(1), group(echo.s(2), echo.s(None)), group()), [1, [2, None], []]),
        (chain(group(echo.s(1), echo.s(2)), group(total.s(), echo.s())), [3, [1, 2]]),
        (chain(echo.s("x" * 100_000), tasks.aecho.s(), queue.signature("add", ["!"])), "x" * 100_000 + "!"),
        (chain(echo.s(tasks.Point(1, 2)), tasks.mirror.s()), tasks.Point(2, 1)),
    ]
    handles = [flow.delay() for flow, _ in flows]
    assert [handle.result(30) for handle in handles] == [expected for _, expected in flows]

    async def from_a_coroutine():
        return await (await flows[0][0].adelay()).aresult(30)

    assert asyncio.run(from_a_coroutine()) == 113


def test_a_flow_fails_with_the_step_that_died(queue, start_worker):
    start_worker()
    handle = chain(echo.s(1), group(tasks.raises.si("key"), echo.s()), total.s(), echo.s()).delay()
    with pytest.raises(JobFailed, match="KeyError"):
        handle.result(30)


def test_a_result_that_a_step_needs_is_never_trimmed_first(queue, start_worker):
    queue.retention.set(Retention(ttl=0, budget=0))
    handle = chord([echo.s(n) for n in range(5)], total.options(queue="later", result_ttl=60).s()).delay()
    assert start_worker(burst=True).wait() == 0
    queue.consumer.reap()
    assert isinstance(queue.jobs.delete(handle.jobs[0])[0].error, WrongState)
    (claim,) = queue.consumer.claim("later")
    assert claim.args == [[0, 1, 2, 3, 4]]
    claim.ack(10)
    wait_for(lambda: not queue.consumer.reap() and queue.stats().completed == 1)
    assert handle.result(0) == 10


def test_a_chord_too_large_for_one_script_keeps_its_order(queue, start_worker):
    start_worker()
    assert chord((echo.s(n) for n in range(5000)), echo.s()).delay().result(90) == list(range(5000))
    assert queue.stats().completed == 5001


def test_a_large_flow_that_cannot_be_submitted_runs_nothing(queue):
    queue.quota.set(Quota(max_pending=1500))
    with pytest.raises(QueueFull):
        chord((echo.s(n) for n in range(2000)), total.s()).delay()
    assert (queue.stats().pending, queue.stats().cancelled > 0) == (0, True)


def test_cancelling_a_flow_cancels_every_step(queue):
    chain(echo.s(), group(echo.s(), echo.s()), echo.s()).delay().cancel()
    assert queue.stats().cancelled == 4


def test_a_flow_is_made_of_steps():
    with pytest.raises(InvalidRequest, match=r"task\.s"):
        chain(echo)
    with pytest.raises(InvalidRequest, match="at least one step"):
        chain()
