"""A timeout stops the code and its programs, and leaves nothing behind that another job could meet."""

import time

import pytest

from tests.support import unruly
from tests.support.commands import run
from tests.support.waiting import alive, wait_for


def test_no_job_starts_in_a_process_whose_thread_was_interrupted(queue, start_worker, journal):
    start_worker()
    neighbour = unruly.gated.delay()
    (first,) = journal.wait("run")
    assert "JobTimeout" in unruly.spins.delay().join(30).error
    assert first.pid not in {job.result(30) for job in queue.enqueue_many(unruly.pid, [()] * 20)}
    journal.open_gate()
    assert neighbour.result(30) == first.pid
    wait_for(lambda: not alive(first.pid))
    assert (len(journal.read("run", neighbour)), len(journal.read("stopped"))) == (1, 1)


def test_an_async_timeout_costs_no_process(queue, start_worker, journal):
    start_worker()
    assert "JobTimeout" in unruly.agated.apply_async(timeout=0.1, max_retries=0).join(30).error
    assert unruly.pid.delay().result(30) == journal.read("run")[0].pid


@pytest.mark.parametrize(
    ("which", "task", "args"),
    [
        ("own", unruly.needs_lock, ()),
        ("logging", unruly.needs_lock, ()),
        ("own", unruly.aneeds_lock, (False,)),
        ("own", unruly.aneeds_lock, (True,)),
    ],
)
def test_a_neighbour_behind_a_lock_that_was_left_held_runs_again_at_no_cost(
    queue, start_worker, journal, which, task, args
):
    start_worker()
    neighbour = task.delay(*args)
    (first,) = journal.wait("run")
    assert "JobTimeout" in unruly.keeps_lock.apply_async((which,), timeout=0.5).join(30).error
    journal.open_gate()
    assert neighbour.result(30) != first.pid
    assert (neighbour.info().retry_count, neighbour.info().lost_count) == (0, 0)
    wait_for(lambda: not alive(first.pid))


def test_profiled_code_runs_while_an_interruption_is_on_its_way(queue, start_worker, journal):
    worker = start_worker()
    job = unruly.profiled.apply_async(timeout=20)
    journal.wait("run")
    unruly.sleeps.apply_async(timeout=0.1)
    wait_for(lambda: "had to be interrupted" in worker.log)
    journal.open_gate()
    assert job.result(30) == 45


def test_a_storm_of_timeouts_shares_its_restarts(queue, start_worker, journal):
    start_worker()
    began = time.monotonic()
    while len(journal.read("spin")) < 6:
        assert "JobTimeout" in unruly.spins.delay().join(30).error
        assert unruly.pid.delay().result(30)
    storm = queue.enqueue_many(unruly.spins, [()] * 32)
    assert all("JobTimeout" in job.join(60).error for job in storm)
    assert len(journal.read("import")) <= 5 + (time.monotonic() - began) / 2
    runs = [entry.id for entry in journal.read("spin")]  # on a busy machine some time out before they note it
    assert len(runs) == len(set(runs))


@pytest.mark.parametrize(
    ("task", "how"),
    [
        *((unruly.starts, how) for how in ("shell", "session", "daemon", "system")),
        (unruly.starts_isolated, "daemon"),
        (unruly.astarts, "shell"),
    ],
)
def test_an_attempts_programs_are_gone_before_its_retry(queue, start_worker, journal, task, how):
    start_worker()
    job = task.delay(how)
    _, second = journal.wait("attempt", count=2)
    assert (len(second.programs), second.living) == (1, [])
    assert "JobTimeout" in job.join(30).error


def test_an_attempts_threads_are_gone_before_its_retry(queue, start_worker, journal):
    worker = start_worker()
    neighbour = unruly.gated.delay()
    (first,) = journal.wait("run")
    job = unruly.starts_thread.delay()
    wait_for(lambda: "had to be interrupted" in worker.log)
    assert unruly.pid.delay().result(30) != first.pid
    assert (job.info().status, job.info().retry_count) == ("running", 0)
    journal.open_gate()
    journal.wait("attempt", count=2)
    assert (alive(first.pid), neighbour.result(30)) == (False, first.pid)


def test_a_forced_stop_kills_the_jobs_programs_and_not_a_neighbours(queue, start_worker, journal):
    start_worker()
    job = unruly.starts.apply_async(("session",), timeout=300)
    journal.wait("attempt")
    neighbour = unruly.runs_program.delay()
    journal.wait("run")
    program = wait_for(journal.path.with_name(f"journal.{job.id}").read_text).strip()
    job.cancel(force=True)
    assert job.join(30).status == "cancelled"
    assert not alive(program)
    journal.open_gate()
    assert neighbour.result(30) == 0


def test_the_check_fails_while_a_worker_with_free_slots_takes_no_ready_job(queue, start_worker, journal):
    start_worker()
    unruly.blocks_loop.delay()
    journal.wait("run")
    run("workers --check")
    waiting = unruly.agated.delay()
    wait_for(lambda: queue.workers.list()[0].stalled)
    assert "has taken none" in run("workers --check", status=1).stderr
    journal.open_gate()
    waiting.result(30)
    run("workers --check")
