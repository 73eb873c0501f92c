"""A Redis that is full, shared or crowded."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest

from flexiq_redis import (
    JobNotFound,
    JobSpec,
    NotFound,
    Queue,
    QueueSettings,
    RedisFull,
    Retention,
    TaskSettings,
    WrongState,
    chord,
    group,
)
from flexiq_redis.transport.connection import Connection
from tests.support import tasks
from tests.support.commands import run
from tests.support.invariants import read_namespace
from tests.support.waiting import wait_for

MB = 2**20


def used(server):
    return server.client().info("memory")["used_memory"]


def fill(queue, task, args):
    with suppress(RedisFull):
        while True:
            queue.enqueue_many(task, [args] * 50)
    return queue.stats().ready


def finish(queue, count, args=(), result=None, **options):
    jobs = queue.enqueue_many("work", [args] * count, **options)
    while claims := queue.consumer.claim(count=200):
        queue.consumer.ack(*(claim.receipt for claim in claims), result=result)
    return jobs


@pytest.fixture
def without_info(server, namespace, monkeypatch):
    """Needs `own_server`."""
    server.client().execute_command("ACL", "SETUSER", "app", "on", ">secret", "~*", "&*", "+@all", "-info")
    monkeypatch.setenv("FLEXIQ_REDIS_URL", server.url.replace("//", "//app:secret@"))


@pytest.mark.own_server("--maxmemory", "8mb")
@pytest.mark.parametrize(("own", "follow_up"), [(1000, 10), (1000, 5000)])
def test_a_full_backlog_whose_jobs_enqueue_more_drains_at_no_cost_to_them(queue, start_worker, own, follow_up):
    backlog = fill(queue, tasks.follows_up, ["x" * own, follow_up])
    start_worker()
    wait_for(lambda: not (counts := queue.stats()).pending + counts.running, 90)
    (totals,) = queue.queues.totals()
    assert (totals.completed, totals.retried, totals.dead) == (2 * backlog, 0, 0)


@pytest.mark.own_server("--maxmemory", "16mb")
def test_a_task_that_would_overrun_redis_is_held_back_and_others_go_on(queue, server, start_worker):
    jobs = queue.enqueue_many(tasks.sized, [[20_000]] * 3000, result_ttl=3600)
    queue.queues.pause("mail")
    others = queue.enqueue_many(tasks.noop, [()] * 50, queue="mail")
    worker = start_worker(queues=["default", "mail"])
    wait_for(lambda: "Redis is full, so tasks that add to it must wait: sized" in worker.log)
    queue.queues.resume("mail")
    wait_for(lambda: queue.stats("mail").pending == 0)
    assert any("must wait: sized" in finding.message for finding in queue.doctor().findings)
    assert queue.stats().ready > 0 and len(others) == 50
    assert used(server) < 16 * MB + 4 * MB + 1900 * 20_000
    server.client().config_set("maxmemory", "300mb")
    assert {len(job.result(60)) for job in jobs[::-100]} == {20_000}
    wait_for(lambda: queue.stats("default").completed == 3000)


@pytest.mark.own_server("--maxmemory", "16mb")
def test_finished_jobs_never_stop_enqueues_where_scripts_may_not_ask_about_memory(without_info, queue, server):
    for _ in range(40):
        finish(queue, 100, result="x" * 10_000)
    queue.consumer.reap()
    assert used(server) < 13 * MB
    assert any("scripts may not call INFO" in finding.message for finding in queue.doctor().findings)


@pytest.mark.own_server("--maxmemory", "16mb", "--maxmemory-policy", "volatile-lru")
def test_results_are_not_trimmed_for_a_cache_that_redis_can_evict(queue, server):
    jobs = finish(queue, 200, result="x" * 5000)
    cache = server.client()
    for n in range(400):
        cache.set(f"cache:{n}", "x" * 50_000, ex=3600)
    assert used(server) > 0.9 * 16 * MB
    queue.consumer.reap()
    queue.consumer.claim()
    assert all(job.result(0) for job in jobs)


def test_a_repeated_traceback_is_stored_once_and_goes_with_its_last_job(queue, server, namespace, start_worker):
    jobs = queue.enqueue_many(tasks.complains, [[n] for n in range(50)])
    start_worker()
    wait_for(lambda: queue.stats().dead == 50)
    assert len(read_namespace(server.client(namespace), namespace)["frames"]) == 2
    traceback = jobs[7].info(history=True).history[0].traceback
    assert re.fullmatch(r"Traceback .*in complains\n.*\nValueError: order 7 is wrong\n", traceback, re.DOTALL)
    queue.jobs.delete(*jobs[1:])
    assert "order 0" in jobs[0].info(history=True).history[0].traceback
    queue.jobs.delete(jobs[0])
    assert "frames" not in read_namespace(server.client(namespace), namespace)


@pytest.mark.parametrize("size", [5000, 100_000])
def test_arguments_are_shed_before_any_result(queue, size):
    queue.retention.set(Retention(budget=MB))
    jobs = finish(queue, 3 * MB // size, ["x" * size], result="kept")
    queue.consumer.reap()
    assert {job.result(0) for job in jobs} == {"kept"}
    assert jobs[0].info(payload=True).payload is None
    assert jobs[0].id in run("jobs get", jobs[0].id).stdout


@pytest.mark.parametrize("job_id", ["order-1", "01a2cf94-8083-7037-b19d-0c384b435535"])
def test_an_id_does_not_run_again_after_its_result_is_trimmed(queue, job_id):
    queue.retention.set(Retention(budget=MB))
    job = queue.enqueue("work", ["x" * 500], job_id=job_id, notes="a note")
    queue.consumer.claim()[0].ack("y" * 500)
    finish(queue, 500, result="z" * 5000)
    queue.consumer.reap()
    with pytest.raises(JobNotFound, match="completed, but its result has been trimmed"):
        job.result(0)
    assert job.status == "complete"
    assert queue.enqueue("work", job_id=job_id).deduplicated


def test_the_proofs_of_ids_are_within_the_budget_too(queue):
    queue.retention.set(Retention(budget=MB))
    queue.enqueue_many("work", [JobSpec(options={"job_id": f"order-{n}"}) for n in range(6000)])
    finish(queue, 0, result="x" * 100)
    queue.consumer.reap()
    assert 1000 < queue.stats().completed <= MB / 400
    assert queue.job("order-5999").result(0) == "x" * 100


@pytest.mark.parametrize("size", [10, 30_000, 3 * MB])
def test_an_awaited_result_outlasts_the_budget_until_it_has_been_read(set_time, queue, size):
    queue.retention.set(Retention(budget=MB))
    job = queue.enqueue("work")
    with suppress(TimeoutError):
        job.result(0)
    queue.consumer.claim()[0].ack("x" * size)
    finish(queue, 100, result="y" * 30_000)
    queue.consumer.reap()
    assert len(job.result(0)) == size
    set_time(3)
    finish(queue, 100, result="y" * 30_000)
    queue.consumer.reap()
    with pytest.raises(JobNotFound):
        job.result(0)


def test_a_group_larger_than_the_budget_reaches_its_waiter(queue, start_worker, server, namespace):
    queue.retention.set(Retention(budget=MB))
    flow = group([tasks.sized.s(30_000) for _ in range(300)]).delay()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(flow.result, 60)
        wait_for(lambda: len(server.client(namespace).keys(f"flexiq:{{{namespace}}}:watchers:*")) == 300)
        start_worker()
        assert list(map(len, waiting.result())) == [30_000] * 300


@pytest.mark.own_server("--maxmemory", "24mb")
def test_a_chord_that_nearly_fills_redis_keeps_its_own_result(queue, start_worker):
    start_worker()
    flow = chord([tasks.sized.s(200_000) for _ in range(95)], tasks.measure.s()).delay()
    assert flow.result(60) == 95 * 200_000


def test_many_results_are_read_in_few_round_trips(queue, monkeypatch):
    flow = group([queue.signature("work") for _ in range(1000)]).delay()
    finish(queue, 0, result=7)
    asks, ask = [], Connection.ask
    monkeypatch.setattr(Connection, "ask", lambda *args: asks.append(1) or ask(*args))
    assert flow.result(0) == [7] * 1000
    assert len(asks) <= 5


@pytest.mark.own_server
def test_a_waiter_learns_that_its_job_has_vanished(queue, server, namespace):
    job = queue.enqueue("work")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(job.result, 60)
        wait_for(lambda: queue.core.inbox.live)
        server.client().flushall()
        with pytest.raises(JobNotFound):
            waiting.result()


def test_a_queue_with_no_job_settings_or_worker_is_forgotten(set_time, queue, server, namespace):
    queue.retention.set(Retention(ttl=1))
    for name in [*(f"tenant-{n}" for n in range(300)), "limited"]:
        queue.enqueue(f"task-of-{name}", queue=name)
        queue.consumer.claim(name)[0].ack()
    queue.overrides.set_queue("limited", QueueSettings(max_concurrent=1))
    queue.enqueue("work", queue="busy")
    for seconds in range(2, 30, 2):
        set_time(seconds)
        queue.consumer.reap()
    assert [row.queue for row in queue.queues.list()] == ["busy", "limited"]
    assert [row.queue for row in queue.queues.totals()] == ["limited"]
    meta = read_namespace(server.client(namespace), namespace)["meta"]
    assert sum("tenant-" in field for field in meta) < 100


def test_a_queue_that_a_worker_serves_is_neither_forgotten_nor_deleted(queue, start_worker):
    start_worker(queues=["mail"])
    wait_for(queue.workers.list)
    wait_for(queue.queues.list)
    queue.consumer.reap()
    with pytest.raises(WrongState, match="still serves"):
        queue.queues.delete("mail", with_jobs=True)
    tasks.mail.delay().result(30)


def test_deleting_a_queue_takes_its_jobs_only_when_asked(queue):
    queue.enqueue("work", queue="old")
    queue.queues.pause("old")
    assert "--with-jobs" in run("queues delete old", status=1).stderr
    assert queue.stats("old").pending == 1
    assert "deleted queue old" in run("queues delete old --with-jobs").stdout
    assert queue.queues.list() == []
    assert not queue.stats("old").paused
    with pytest.raises(NotFound):
        queue.queues.delete("old")
    assert "pending" in run("queues delete").stdout


@pytest.mark.own_server
def test_one_queues_stats_cost_the_same_among_many(queue, server):
    def commands():
        client = server.client()
        client.config_resetstat()
        assert queue.stats("default").ready == 1
        return sum(line["calls"] for name, line in client.info("commandstats").items() if "eval" not in name)

    queue.enqueue("work")
    alone = commands()
    queue.enqueue_many("work", [JobSpec(options={"queue": f"tenant-{n}"}) for n in range(2000)])
    assert commands() <= alone
    assert len(queue.queues.list()) == 2001


def test_a_task_setting_reaches_more_queues_than_one_script_walks(queue):
    queue.enqueue_many("work", [JobSpec(options={"queue": f"q{n}", "concurrency_key": "k"}) for n in range(700)] * 2)
    with Queue() as other:
        other.overrides.set_task("work", TaskSettings(max_per_key=1))
        names = [f"q{n}" for n in range(0, 700, 50)]
        assert len(queue.consumer.claim(names, count=100, lease=timedelta(minutes=5))) == len(names)
        other.overrides.clear_task("work")
    assert len(queue.consumer.claim(names, count=100)) == len(names)
