import json
import math
import os
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from flexiq_redis import Backoff, FlexiqError, JobCancelled, JobFailed, JobNotFound, Queue, ResultTimeout, current_job
from tests.support import tasks
from tests.support.waiting import wait_for


def test_sync_and_async_tasks_return_what_they_were_sent(queue, start_worker):
    start_worker()
    values = [None, 0, "é", [], {}, (1, {2}), b"\xff", Decimal("1.10"), {1: datetime.now(UTC)}, "x" * 3_000_000]
    for task in (tasks.echo, tasks.aecho):
        assert [job.result(30) for job in [task.delay(value) for value in values]] == values
    assert tasks.mirror.delay(tasks.Point(1, 2)).result(30) == tasks.Point(2, 1)
    assert queue.enqueue("old_echo", [5]).result(30) == 5


def test_awkward_values_survive_a_delay_a_retry_and_a_replay(queue, start_worker, journal):
    start_worker()
    job = tasks.fails_until_gate.apply_async(([2**63 - 1, 2**70, [], math.nan],), delay=0.05)
    assert job.join(30).status == "dead"
    journal.open_gate()
    assert queue.dlq.replay(job)[0].job.retry_count == 0
    *exact, nan = job.result(30)
    assert exact == [2**63 - 1, 2**70, []]
    assert math.isnan(nan)
    info = job.info(history=True)
    assert ([failure.attempt for failure in info.history], info.replay_count) == ([0, 1], 1)


def test_a_failing_job_is_retried_and_then_dead_with_its_history(queue, start_worker):
    start_worker()
    assert tasks.flaky.delay(2, "ok").result(30) == "ok"
    job = tasks.flaky.apply_async((9,), max_retries=2)
    with pytest.raises(JobFailed, match="ValueError: attempt 2") as raised:
        job.result(30)
    assert "in flaky" in raised.value.traceback
    assert [failure.error for failure in job.info(history=True).history] == [
        f"ValueError: attempt {n}" for n in range(3)
    ]


@pytest.mark.parametrize(
    ("strategy", "waits"), [("exponential", [10, 20, 40, 50]), ("linear", [10, 20, 30, 40]), ("fixed", [10] * 4)]
)
def test_backoff_grows_by_its_strategy_up_to_the_cap(queue, strategy, waits):
    job = tasks.echo.apply_async(retry=Backoff(strategy, 10, 50, jitter=False))
    for wait in waits:
        queue.consumer.claim()[0].nack()
        info = job.info(history=True)
        assert info.status == "failed"
        assert (info.scheduled_at - info.history[-1].at).total_seconds() == pytest.approx(wait, abs=0.002)
        queue.jobs.run(job)


def test_the_default_backoff_is_jittered_below_five_seconds(queue):
    queue.enqueue_many("echo", [()] * 30)
    outcomes = queue.consumer.nack(*(claim.receipt for claim in queue.consumer.claim(count=30)))
    infos = [queue.jobs.get(outcome.id, history=True) for outcome in outcomes]
    waits = {(info.scheduled_at - info.history[0].at).total_seconds() for info in infos}
    assert len(waits) > 20
    assert min(waits) >= 2.5
    assert max(waits) <= 5.002


def test_whatever_a_task_raises_fails_that_job_alone(queue, start_worker):
    worker = start_worker(concurrency=1)
    pid = tasks.gated.delay("journal").result(30)
    for task in (tasks.raises, tasks.araises):
        for name, error in tasks.ERRORS.items():
            info = task.delay(name).join(30)
            assert (info.status, info.lost_count) == ("dead", 0)
            assert info.error.startswith((type(error).__name__, "RuntimeError: coroutine raised"))
            assert len(info.error) <= 500
    assert tasks.aecho.delay(1).result(30) == 1
    assert tasks.gated.delay("journal").result(30) == pid
    assert "\x1b" not in worker.log


def test_an_unsupported_result_is_a_dead_letter_without_a_rerun(queue, start_worker, journal):
    start_worker()
    with pytest.raises(JobFailed, match="UnsupportedValue"):
        tasks.returns_object.delay().result(30)
    assert len(journal.read("run")) == 1


def test_the_task_says_what_is_worth_a_retry(queue, start_worker, journal):
    start_worker()
    retries = {name: tasks.picky.delay(name).join(30).retry_count for name in ("connection", "key", "huge", "reject")}
    assert retries == {"connection": 2, "key": 0, "huge": 0, "reject": 0}
    tasks.asks_retry.delay(0.3).result(30)
    first, second = journal.read("run")
    assert second.at - first.at >= 0.3


def test_an_undecodable_payload_is_dead_lettered_intact(queue, server, namespace, start_worker):
    bad = tasks.echo.delay()
    server.client(namespace).hset(f"flexiq:{{{namespace}}}:payloads:1", "100", b"\x80junk")
    good = tasks.echo.delay(1)
    start_worker(concurrency=1)
    assert good.result(30) == 1
    info = bad.info(payload=True)
    assert (info.status, info.retry_count, info.payload) == ("dead", 0, b"\x80junk")


def test_a_delayed_job_runs_once_and_never_early(queue, start_worker, journal):
    for _ in range(3):
        start_worker(lease=1)
    wait_for(lambda: len(queue.workers.list()) == 3)
    due = datetime.now(UTC) + timedelta(seconds=5)
    job = tasks.record.apply_async(at=due)
    assert job.info().waiting == "scheduled"
    job.result(30)
    (run,) = journal.read("run")
    assert run.at >= due.timestamp()


def test_an_expired_job_is_cancelled_not_run(queue, start_worker, journal):
    waiting = tasks.record.apply_async(delay=60, expires=0.05)
    ready = tasks.record.apply_async(expires=datetime.now(UTC))
    start_worker()
    for job in (waiting, ready):
        with pytest.raises(JobCancelled, match="expired"):
            job.result(30)
    assert not journal.read("run")


def test_an_urgent_job_starts_next_with_one_slot(queue, start_worker, journal):
    queue.enqueue_many(tasks.record, [("low", 0.01)] * 12)
    tasks.gated.delay()
    queue.enqueue_many(tasks.record, [("low", 0.01)] * 1000)
    start_worker(concurrency=1)
    journal.wait("run", count=13)
    urgent = tasks.record.apply_async(("urgent",), priority=1)
    journal.open_gate()
    urgent.result(30)
    assert journal.read("run")[13].label == "urgent"


def test_queues_are_served_by_weight(queue, start_worker, journal):
    for name in ("light", "heavy"):
        queue.enqueue_many(tasks.record, [(name,)] * 400, queue=name)
    assert start_worker(queues={"light": 1, "heavy": 3}, concurrency=1, burst=True).wait() == 0
    labels = [run.label for run in journal.read("run")]
    assert len(labels) == 800
    assert 280 <= labels[:400].count("heavy") <= 320


def test_concurrency_bounds_sync_and_async_jobs_together(queue, start_worker, journal):
    for n in range(40):
        (tasks.record if n % 3 else tasks.arecord).delay(n, 0.03)
    assert start_worker(concurrency=3, burst=True).wait() == 0
    edges = sorted([(run.at, 1) for run in journal.read("run")] + [(end.at, -1) for end in journal.read("end")])
    assert max(sum(step for _, step in edges[: n + 1]) for n in range(len(edges))) == 3


def test_several_processes_share_the_work(queue, start_worker, journal):
    jobs = [tasks.gated.delay() for _ in range(4)]
    start_worker(processes=2, concurrency=2)
    journal.wait("run", count=4)
    wait_for(lambda: [worker.running for worker in queue.workers.list()] == [4])
    journal.open_gate()
    assert len({job.result(30) for job in jobs}) == 2


def test_a_burst_runs_what_is_ready_and_what_that_releases(queue, start_worker):
    parent = tasks.mail.delay()
    tasks.echo.apply_async(depends_on=[parent])
    queue.enqueue_many(tasks.noop, [()] * 3000)
    tasks.echo.apply_async(delay=600)
    assert start_worker(burst=True, processes=2).wait() == 0
    assert (queue.stats().completed, queue.stats().pending, queue.workers.list()) == (3002, 1, [])


def test_short_jobs_claimed_ahead_are_given_back_when_one_turns_slow(queue, start_worker, journal):
    queue.enqueue_many(tasks.sometimes_slow, [(n == 1000,) for n in range(2000)])
    start_worker(concurrency=1)
    journal.wait("run")
    wait_for(lambda: (queue.stats().completed, queue.stats().running, queue.stats().ready) == (1000, 1, 999))
    journal.open_gate()
    wait_for(lambda: queue.stats().completed == 2000)


def test_a_task_sees_its_job_and_logs_name_it(queue, start_worker):
    worker = start_worker(log_format="json")
    job = tasks.describes.apply_async(metadata={"a": 1})
    assert job.result(30) == [job.id, "describes", "default", 0, '{"a":1}']
    assert job.info().progress == 40
    failed = tasks.raises.delay("key")
    failed.join(30)
    assert worker.stop() == 0
    lines = [json.loads(line) for line in worker.log.splitlines()]
    assert next(line for line in lines if line["logger"] == "shop")["job_id"] == job.id
    error = next(line for line in lines if line["level"] == "error")
    assert (error["job_id"], error["task"]) == (failed.id, "raises")
    assert "KeyError" in error["exception"]


def test_current_job_is_unset_outside_a_task():
    assert not current_job
    with pytest.raises(FlexiqError, match="only set while"):
        _ = current_job.id


def test_context_variables_do_not_leak_between_jobs(queue, start_worker):
    jobs = [task.delay() for task in (tasks.leaks, tasks.aleaks) for _ in range(50)]
    start_worker(concurrency=1)
    assert {job.result(30) for job in jobs} == {None}


def test_an_isolated_job_has_a_process_of_its_own_which_is_reused(queue, start_worker):
    start_worker()
    shared = tasks.gated.delay("journal").result(30)
    own = tasks.isolated.delay().result(30)
    assert own != shared
    assert tasks.gated.apply_async(("journal",), timeout=601).result(30) == own
    big = os.urandom(200_000)
    assert tasks.aisolated.delay(big.hex()).result(30) == big.hex()


def test_waiting_ends_with_a_typed_error(queue):
    job = tasks.echo.delay()
    with pytest.raises(ResultTimeout) as raised:
        job.result(0.05)
    assert isinstance(raised.value, TimeoutError)
    with pytest.raises(JobNotFound):
        queue.job("nobody").result(30)
    with pytest.raises(JobNotFound), Queue(namespace="elsewhere") as other:
        other.get_job(job.id)


@pytest.mark.own_server
def test_an_idle_worker_and_a_waiter_do_not_poll(queue, server, start_worker):
    def calls():
        return server.client().info("commandstats")["cmdstat_evalsha"]["calls"]

    start_worker()
    tasks.echo.delay().result(30)
    job = tasks.echo.apply_async(queue="unserved")
    before, started = calls(), datetime.now(UTC)
    with pytest.raises(ResultTimeout):
        job.result(3)
    assert calls() - before <= 2 * (datetime.now(UTC) - started).total_seconds() + 4


def offer_stands(server, namespace):
    return server.client(namespace).zcard(f"flexiq:{{{namespace}}}:offers:default")


def test_an_idle_worker_is_handed_a_job_by_its_enqueue(queue, server, namespace, start_worker, journal):
    tasks.gated.delay("journal")
    start_worker()

    def handed_over():
        wait_for(lambda: offer_stands(server, namespace))
        info = (job := tasks.gated.apply_async(("journal",), timeout=7)).join(30)
        return info.started_at == info.created_at and job

    job = wait_for(handed_over)
    assert (job.result(), len(journal.read("run", job))) == (journal.read("run")[0].pid, 1)
    wait_for(lambda: offer_stands(server, namespace))
    assert "JobTimeout: ran longer than 100ms" in tasks.spin.apply_async(timeout=0.1).join(30).error


def test_a_job_is_not_handed_past_a_limit_or_to_a_dead_worker(queue, server, namespace, start_worker):
    worker = start_worker()
    tasks.echo.delay().result(30)
    tasks.limited.delay().result(30)
    for pause, job in ((None, tasks.limited), (queue.tasks.pause, tasks.echo)):
        wait_for(lambda: offer_stands(server, namespace))
        pause and pause("echo")
        held = job.delay()
        assert held.info().waiting == "throttled"
        held.cancel()
    queue.tasks.resume("echo")
    wait_for(lambda: offer_stands(server, namespace))
    worker.kill()
    wait_for(lambda: not server.client(namespace).pubsub_shardchannels(f"*{namespace}*jobs*"))
    wait_for(lambda: not server.client(namespace).info("clients")["blocked_clients"])
    assert tasks.echo.delay().info().waiting == "ready"


def test_offers_never_take_a_worker_past_its_concurrency(queue, start_worker, journal):
    start_worker(concurrency=3, max_jobs_per_process=1000)  # with so few to go, it claims nothing ahead
    tasks.echo.delay().result(30)
    for round_ in range(10):
        jobs = [tasks.record.delay(n, 0.02) for n in range(1 + round_)]
        for job in jobs:
            job.result(30)
    infos = list(queue.jobs.scan(task="record"))
    assert max(sum(other.started_at <= job.started_at < other.finished_at for other in infos) for job in infos) == 3
