import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta

import pytest

from flexiq_redis import (
    Backoff,
    DuplicateJob,
    JobCancelled,
    JobFailed,
    JobNotFound,
    Queue,
    Reject,
    ResultTimeout,
    UnsupportedValue,
    chain,
    chord,
    current_job,
    group,
    testing,
)

app = Queue()
AT_ONCE = Backoff("fixed", 0)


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


@app.task(max_retries=2, retry=AT_ONCE)
def succeed_on(attempt):
    if current_job.retry_count < attempt:
        raise ValueError("not yet")
    return current_job.retry_count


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


@app.batch(max_size=2, max_delay=0.05)
def sizes(items):
    return [len(items)] * len(items)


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


def outcome(handle):
    try:
        return handle.result(30)
    except (JobFailed, JobCancelled) as error:
        return type(error).__name__


def every_way_to_enqueue():
    with app.transaction() as tx:
        first = tx.enqueue(add, [1, 1])
        second = tx.enqueue(add.name, [2, 2], depends_on=[first])
    retried, exhausted, rejected = succeed_on.delay(2), succeed_on.delay(3), reject.delay()
    handles = {
        "delay": add.delay(1, b=2),
        "adelay": asyncio.run(double.adelay(2)),
        "apply_async": add.apply_async(((1,), (2,)), priority=3),
        "by name": app.enqueue(double.name, [4]),
        "many": app.enqueue_many(add, [(1, 2), (3, 4)])[1],
        "transaction": second,
        "dataclass": shift.delay(Point(1, 2)),
        "large": add.delay("a" * 70_000, "b"),
        "chain": chain(add.s(1, 2), double.s(), add.s(1)).delay(),
        "group": group(add.s(1, 1), double.s(5)).delay(),
        "chord": chord([group(add.s(1, 1), add.s(2, 2)) | total.s(), double.s(5)], total.s()).delay(),
        "broken chain": chain(add.s(1, 2), reject.s(), double.s()).delay(),
        "retried": retried,
        "exhausted": exhausted,
        "rejected": rejected,
        "orphan": add.apply_async((1, 1), depends_on=[rejected]),
        "batch": app.enqueue_many(sizes, [(1,), (2,)])[0],
    }
    outcomes = {name: outcome(handle) for name, handle in handles.items()}
    infos = [job.info(history=True) for job in (retried, exhausted, rejected)]
    shown = ("status", "queue", "task", "priority", "retry_count", "max_retries", "timeout", "error")
    return outcomes, [([getattr(i, name) for name in shown], [(f.attempt, f.error) for f in i.history]) for i in infos]


def test_inline_jobs_end_as_they_do_on_a_real_worker(queue, start_worker):
    with testing.inline(app):
        offline = every_way_to_enqueue()
    start_worker()
    assert offline == every_way_to_enqueue()
    assert (offline[0]["chain"], offline[0]["chord"], offline[0]["exhausted"]) == (7, 16, "JobFailed")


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


def test_cancelling_a_job_cancels_those_that_wait_for_it(recorded):
    flow = (add.s(1, 2) | double.s()).delay()
    flow.jobs[0].cancel()
    asyncio.run(recorded.arun())
    assert [job.status for job in flow.jobs] == ["cancelled", "cancelled"]


def test_duplicates_are_found_as_redis_would_find_them(recorded):
    first, again = (add.apply_async((n, n), unique_key="k") for n in (1, 2))
    assert (again, again.deduplicated) == (first, True)
    with pytest.raises(DuplicateJob), app.transaction() as tx:
        tx.enqueue(double, [1])
        tx.enqueue(add, [3, 3], unique_key="k")
    debounced = [double.apply_async((n,), unique_key="d", debounce=5) for n in (1, 2)]
    assert len(recorded.enqueued()) == 2
    recorded.run()
    assert (first.result(), debounced[0].result()) == (2, 4)
    assert not add.apply_async((1, 1), unique_key="k").deduplicated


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
