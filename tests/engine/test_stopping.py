"""Timeouts, cancellation and shutdown."""

import random
import signal
from collections import Counter

import pytest

from flexiq_redis import JobCancelled, JobFailed, NotFound
from tests.support import tasks
from tests.support.waiting import alive, wait_for


def test_a_timeout_stops_sync_and_async_code(queue, start_worker, journal):
    start_worker()
    for job in (tasks.spin.apply_async(timeout=0.2), tasks.arecord.apply_async((1, 3600), timeout=0.2, max_retries=0)):
        with pytest.raises(JobFailed, match="JobTimeout: ran longer than 200ms") as raised:
            job.result(30)
        assert "tasks.py" in raised.value.traceback
    assert len(journal.read("end")) == 1


def test_slots_full_of_unstoppable_jobs_are_replaced_and_a_neighbour_finishes(queue, start_worker, journal):
    healthy = tasks.gated.delay()
    stuck = [tasks.sleeps.apply_async(timeout=1) for _ in range(3)]
    start_worker(concurrency=4)
    old = journal.wait("run", count=4)[0].pid
    assert tasks.gated.delay("journal").result(30) != old
    assert [job.status for job in stuck] == ["running"] * 3, "a job is released only after its code has stopped"
    journal.open_gate()
    assert healthy.result(30) == old
    assert all("JobTimeout" in job.join(30).error for job in stuck)
    assert not alive(old)
    assert len(journal.read("run", healthy)) == 1


@pytest.mark.parametrize(
    ("task", "args"),
    [(tasks.sleeps, ()), (tasks.blocks_loop, ()), (tasks.sleeps_in_thread, ()), (tasks.holds_gil, (3600,))],
)
def test_a_retry_starts_only_after_the_code_has_stopped(queue, start_worker, journal, task, args):
    start_worker()
    task.apply_async(args, timeout=0.2, max_retries=1, retry=tasks.QUICK)
    first, second = journal.wait("run", count=2)
    assert first.pid != second.pid
    assert not alive(first.pid)


def test_an_isolated_job_is_killed_with_what_it_started(queue, start_worker, journal):
    start_worker()
    job = tasks.isolated.apply_async((3600,), timeout=2)
    assert "JobTimeout" in job.join(30).error
    (run,) = journal.read("run")
    wait_for(lambda: not alive(run.pid) and not alive(run.helper))


@pytest.mark.parametrize(
    ("timeout", "waits"), [(300, tasks.arecord), (601, tasks.aisolated)], ids=["shared", "isolated"]
)
def test_cancelling_reaches_a_running_job(queue, start_worker, journal, timeout, waits):
    start_worker()
    for job in (tasks.cooperates.apply_async(timeout=timeout), waits.delay(1, 3600)):
        journal.wait("run", job)
        assert job.cancel().cancel_requested
        with pytest.raises(JobCancelled):
            job.result(30)
        assert job.cancel().status == "cancelled"
    assert len(journal.read("run")) == 2


@pytest.mark.parametrize(("task", "args"), [(tasks.spin, ()), (tasks.sleeps, ()), (tasks.holds_gil, (3600,))])
def test_force_stops_a_job_that_does_not_look(queue, start_worker, journal, task, args):
    start_worker()
    job = task.apply_async(args, max_retries=3)
    journal.wait("run")
    job.cancel(force=True)
    assert job.join(30).status == "cancelled"
    assert tasks.echo.delay(1).result(30) == 1


def test_a_job_that_ignores_a_cancellation_completes(queue, start_worker, journal):
    start_worker()
    job = tasks.gated.delay()
    journal.wait("run")
    job.cancel()
    journal.open_gate()
    assert job.result(30)


def test_sigterm_keeps_renewing_until_a_long_job_ends(queue, start_worker, journal):
    worker = start_worker(lease=2)
    job, polite = tasks.record.delay("long", 6), tasks.until_stopping.delay()
    journal.wait("run", count=2)
    start_worker(lease=2)
    assert worker.stop() == 0
    assert (job.status, polite.result(0)) == ("complete", "stopped early")
    assert len(journal.read("run")) == 2
    assert worker.pid not in [info.pid for info in queue.workers.list()]


@pytest.mark.parametrize("second_signal", [False, True])
def test_past_the_grace_jobs_are_killed_and_released_at_no_cost(queue, start_worker, journal, second_signal):
    worker = start_worker(grace=600 if second_signal else 0.3)
    jobs = [tasks.sleeps.delay(), tasks.isolated.delay(3600)]
    runs = journal.wait("run", count=2)
    worker.signal(signal.SIGTERM)
    if second_signal:
        wait_for(lambda: "stopping" in worker.log)
        worker.signal(signal.SIGTERM)
    assert worker.wait() == 0
    assert [(info.waiting, info.retry_count, info.lost_count) for info in map(queue.jobs.get, jobs)] == [
        ("ready", 0, 0)
    ] * 2
    wait_for(lambda: not any(alive(run.pid) for run in runs))


def test_a_worker_that_has_announced_itself_is_listed_and_stops_cleanly(queue, start_worker):
    worker = start_worker()
    wait_for(lambda: " serves " in worker.log)
    assert [found.pid for found in queue.workers.list()] == [worker.pid]
    assert worker.stop() == 0


def test_a_drained_worker_finishes_past_its_grace_and_claims_nothing(queue, start_worker, journal):
    worker = start_worker(grace=0)
    job = tasks.until_stopping.delay()
    slow = tasks.gated.delay()
    journal.wait("run", count=2)
    (info,) = queue.workers.list()
    assert queue.workers.drain(info.id).draining
    job.result(30)
    later = tasks.echo.delay()
    journal.open_gate()
    assert worker.wait() == 0
    assert (slow.status, later.status, queue.workers.list()) == ("complete", "pending", [])
    with pytest.raises(NotFound):
        queue.workers.drain(info.id)


def test_restarting_workers_under_load_runs_every_job_once(queue, start_worker, journal):
    rng, jobs = random.Random(1), []
    workers = [start_worker(), start_worker()]
    for turn in range(6):
        jobs += queue.enqueue_many(tasks.record, [(n, 0.01 if n % 50 == 0 else 0) for n in range(2000)])
        goal = len(jobs) - rng.randrange(200, 1900)
        wait_for(lambda goal=goal: queue.stats().completed >= goal)
        assert workers[turn % 2].stop() in (0, -signal.SIGTERM)
        workers[turn % 2] = start_worker()
    wait_for(lambda: queue.stats().completed == len(jobs))
    assert Counter(run.id for run in journal.read("run")) == Counter(job.id for job in jobs)


def test_children_die_with_their_supervisor_even_holding_the_gil(queue, start_worker, journal):
    worker = start_worker()
    tasks.isolated.delay(3600)
    journal.wait("run")
    tasks.holds_gil.delay(3600)
    first, second = journal.wait("run", count=2)
    worker.kill()
    wait_for(lambda: not any(map(alive, (first.pid, first.helper, second.pid))))


@pytest.mark.own_server
@pytest.mark.parametrize("outage", ["stop", "freeze"])
def test_a_worker_exits_by_its_deadline_without_redis(queue, server, start_worker, journal, outage):
    worker = start_worker(grace=1, lease=2)
    job = tasks.gated.delay()
    journal.wait("run")
    worker.signal(signal.SIGTERM)
    getattr(server, outage)()
    assert worker.wait(20) == 0
    server.start() if outage == "stop" else server.thaw()
    journal.open_gate()
    start_worker(lease=2)
    assert job.result(30)


def test_a_neighbour_is_not_blamed_for_a_job_that_holds_the_gil(queue, start_worker, journal):
    start_worker()
    neighbour = tasks.gated.apply_async(timeout=4, max_retries=0)
    journal.wait("run")
    hog = tasks.holds_gil.apply_async((3600,), timeout=0.5)
    journal.wait("run", neighbour, count=2)
    journal.open_gate()
    assert neighbour.result(30)
    assert "JobTimeout" in hog.join(30).error


def test_what_a_task_forks_can_be_terminated(queue, start_worker):
    start_worker()
    assert tasks.terminates_fork.delay().result(30) == -signal.SIGTERM
