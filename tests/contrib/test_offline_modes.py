import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta

import pytest

from flexiq_redis import (
    Defer,
    JobFailed,
    JobNotFound,
    Queue,
    Reject,
    ResultTimeout,
    UnsupportedValue,
    chord,
    current_job,
    testing,
)

app = Queue()


@dataclass
class Point:
    x: int
    y: int


@app.task
def add(a, b):
    return a + b


@app.task
async def double(n):
    await asyncio.sleep(0)
    return 2 * n


@app.task
def total(numbers):
    return sum(numbers)


@app.task
def shift(point: Point) -> Point:
    point.x += 1
    return point


@app.task(queue="mail")
def whoami():
    current_job.update_progress(40)
    return current_job.id, current_job.task, current_job.queue, current_job.metadata


@app.task
def reject(*_):
    raise Reject("never")


@app.task
def count_down(n):
    if n:
        count_down.delay(n - 1)


@app.task
def wait_for_another():
    return add.delay(1, 2).result(30)


@pytest.fixture
def no_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it connected"))


@pytest.fixture
def inline(no_network):
    with testing.inline(app) as offline:
        yield offline


@pytest.fixture
def recorded(no_network):
    with testing.record(app) as offline:
        yield offline


def test_arguments_and_results_pass_through_the_codec(inline):
    point = Point(1, 2)
    assert (shift.delay(point).result(), point) == (Point(2, 2), Point(1, 2))
    with pytest.raises(UnsupportedValue):
        add.delay(object(), 1)


def test_current_job_is_set_inside_the_task_alone(inline):
    job = whoami.apply_async(metadata="m")
    assert job.result() == (job.id, whoami.name, "mail", "m")
    assert not current_job


def test_hooks_run_and_headers_arrive(no_network):
    queue, seen = Queue(), []
    task = queue.task(name="echo")(lambda value: value)
    queue.on_enqueue(lambda job: job.headers.update(user="ann"))
    queue.on_start(lambda job: seen.append(job.headers["user"]))
    queue.on_outcome(lambda job, result, error: seen.append((result, error)))
    with testing.inline(queue):
        task.delay(7)
    assert seen == ["ann", (7, None)]


def test_sync_and_async_tasks_can_be_enqueued_either_way_from_a_coroutine(inline):
    async def main():
        jobs = [double.delay(1), add.delay(1, 2), *await asyncio.gather(double.adelay(2), add.adelay(2, 3))]
        async with app.transaction() as tx:
            jobs.append(tx.enqueue(double, [3]))
        assert [await job.astatus() for job in jobs] == ["complete"] * 5
        return [await job.aresult() for job in [*jobs, await (add.s(1, 1) | double.s()).adelay()]]

    assert asyncio.run(main()) == [2, 3, 4, 5, 6, 4]


def test_a_task_may_enqueue_others_to_any_depth_and_wait_for_them(inline):
    count_down.delay(1100)
    assert len(inline.enqueued(count_down)) == 1101
    assert wait_for_another.delay().result() == 3


def test_threads_can_enqueue_and_wait_side_by_side(inline):
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda n: (add.s(n, 1) | double.s()).delay().result(), range(100))
    assert list(results) == [2 * (n + 1) for n in range(100)]


def test_a_flow_too_large_for_one_script_runs(inline):
    assert chord([add.s(n, 0) for n in range(1100)], total.s()).delay().result() == sum(range(1100))


def test_a_dead_job_that_the_test_never_looked_at_fails_the_test(no_network):
    with pytest.raises(JobFailed, match="never") as caught, testing.inline(app):
        reject.delay()
    assert "raise Reject" in caught.value.traceback
    with testing.inline(app):
        assert reject.delay().status == "dead"


def test_an_interrupt_inside_a_task_reaches_the_test(no_network):
    queue = Queue()

    @queue.task
    def interrupted():
        raise KeyboardInterrupt

    with testing.inline(queue), pytest.raises(KeyboardInterrupt):
        interrupted.delay()


def test_recorded_jobs_wait_until_they_are_run(recorded):
    job = add.apply_async((1,), {"b": 2}, delay=60, priority=5)
    whoami.delay()
    (entry,) = recorded.enqueued(add)
    assert (entry.args, entry.kwargs, entry.priority, entry.delay) == ((1,), {"b": 2}, 5, timedelta(minutes=1))
    assert [each.queue for each in recorded.enqueued()] == ["default", "mail"]
    assert (entry.job, job.status, job.info().waiting) == (job, "pending", "scheduled")
    with pytest.raises(ResultTimeout, match=r"call run\(\)"):
        job.result()
    recorded.run()
    assert job.result() == 3


def test_a_job_that_only_defers_is_set_aside_until_something_changes(no_network):
    queue, answers = Queue(), []

    @queue.task(max_retries=0)
    def poll():
        if not answers:
            raise Defer(1)
        return answers.pop()

    with testing.inline(queue) as jobs:
        job = poll.delay()
        assert job.info().waiting == "scheduled"
        with pytest.raises(ResultTimeout, match="Defer"):
            job.result()
        answers.append(1)
        asyncio.run(jobs.arun())
        assert job.result() == 1
        job = poll.delay()
        queue.task(name="answer")(lambda: answers.append(2)).delay()
        assert job.result() == 2


def test_unknown_jobs_and_tasks_give_errors_rather_than_waits(inline):
    with pytest.raises(JobNotFound):
        app.get_job("nothing")
    with pytest.raises(JobNotFound, match="dependency"):
        add.apply_async((1, 2), depends_on=["nothing"])
    with pytest.raises(ResultTimeout, match="declared"):
        app.enqueue("elsewhere").result()


@pytest.mark.parametrize(
    "call",
    [
        lambda: app.stats(),
        lambda: asyncio.run(app.astats()),
        lambda: app.dlq.list(),
        lambda: app.jobs.delete("id"),
        lambda: next(app.events()),
        lambda: (app.configure(namespace="other"), app.stats()),
    ],
)
def test_whatever_else_needs_redis_is_refused(inline, call, monkeypatch):
    monkeypatch.setattr(app.core, "given", app.core.given)
    with pytest.raises(testing.NeedsServer, match=r"testing\.live"):
        call()


def test_modes_nest_and_leave_the_queue_as_it_was(queue):
    with testing.record(app) as outer:
        with testing.inline(app):
            assert add.delay(1, 1).status == "complete"
        assert add.delay(2, 2).status == "pending"
    real = add.delay(3, 3)
    assert [entry.args for entry in outer.enqueued()] == [(2, 2)]
    assert [job.id for job in queue.jobs.list().items] == [real.id]
