"""Jobs that wait for other jobs, put themselves off, or are overtaken by a newer one."""

from contextlib import suppress
from itertools import accumulate
from subprocess import TimeoutExpired

import pytest

from flexiq_redis import DuplicateJob
from tests.support import unruly
from tests.support.waiting import wait_for


@pytest.mark.parametrize(("task", "count"), [(unruly.whole, 200), (unruly.awhole, 200), (unruly.own_whole, 5)])
def test_jobs_that_wait_for_their_own_jobs_finish_within_the_concurrency(queue, start_worker, journal, task, count):
    jobs = queue.enqueue_many(task, [(n,) for n in range(count)])
    start_worker(concurrency=2)
    assert [job.result(60) for job in jobs] == list(range(count))
    assert max(accumulate(edge.step for edge in journal.read("edge"))) <= 2
    infos = list(queue.jobs.scan(task=task.name))
    assert max(sum(other.started_at <= job.started_at < other.finished_at for other in infos) for job in infos) < 100


def test_a_job_may_wait_for_a_job_of_its_own_task(queue, start_worker):
    start_worker(concurrency=1)
    assert unruly.countdown.delay(80).result(60) == 80


def test_a_waiting_job_times_out_without_costing_its_process(queue, start_worker, journal):
    start_worker(concurrency=1)
    assert "JobTimeout: ran longer" in unruly.waits_for_ever.apply_async(timeout=1).join(30).error
    assert [job.result(30) for job in queue.enqueue_many(unruly.pid, [()] * 2)] == [journal.read("run")[0].pid] * 2


def test_a_burst_stays_for_what_a_replaced_process_may_yet_enqueue(queue, start_worker, journal):
    job = unruly.late_whole.delay()
    worker = start_worker(max_jobs_per_process=1, burst=True)
    journal.wait("import", count=2)
    # Time for the replacement to find the queue empty. On a slow machine the test passes without proving anything.
    with suppress(TimeoutExpired):
        worker.wait(1)
    journal.open_gate()
    assert (job.result(30), worker.wait()) == (1, 0)


def test_replaced_processes_do_not_pile_up_with_jobs_that_wait(queue, start_worker, journal):
    jobs = queue.enqueue_many(unruly.whole, [(n,) for n in range(40)])
    start_worker(max_jobs_per_process=4, concurrency=4)
    jobs[0].result(60)
    assert queue.stats().running < 30
    assert [job.result(90) for job in jobs] == list(range(40))


def test_a_job_in_line_for_a_slot_stops_at_once_when_forced(queue, start_worker, journal):
    start_worker(concurrency=1)
    awaited = queue.enqueue("unknown")
    waiter = unruly.waits_for.delay(awaited.id)
    (first,) = journal.wait("run")
    holder = unruly.gated.delay()
    journal.wait("run", holder)
    awaited.cancel()
    waiter.cancel(force=True)
    assert waiter.join(30).status == "cancelled"
    journal.open_gate()
    assert holder.result(30) == first.pid


def test_a_wait_in_a_thread_that_outlives_its_job_adds_no_slot(queue, start_worker, journal):
    start_worker(concurrency=1)
    waiter = unruly.waits_in_thread.delay(queue.enqueue("unknown").id)
    journal.wait("run")
    waiter.cancel(force=True)
    waiter.join(30)
    jobs = queue.enqueue_many(unruly.gated, [()] * 2)
    journal.wait("run", jobs[0])
    assert queue.stats().running == 1


def test_a_deferred_job_spends_no_retry(queue, start_worker, journal):
    start_worker()
    job = unruly.defers.delay(0.05)
    first, second, *_ = journal.wait("run", count=3)
    journal.open_gate()
    info = job.join(30)
    assert (info.status, info.retry_count, info.lost_count, info.error) == ("complete", 0, 0, None)
    assert second.at - first.at >= 0.05


def test_a_deferral_can_hold_its_whole_key(queue, start_worker, journal):
    start_worker()
    holder = unruly.defers.options(concurrency_key="slow").delay(3600, hold_key=True)
    wait_for(lambda: holder.info().waiting == "scheduled")
    held = unruly.pid.options(concurrency_key="slow").delay()
    unruly.pid.options(concurrency_key="other").delay().result(30)
    assert held.info().waiting == "throttled"
    journal.open_gate()
    queue.jobs.run(holder)
    assert held.result(30)


@pytest.mark.parametrize("still_running", [False, True])
def test_a_superseded_job_does_not_retry_over_its_successor(queue, start_worker, journal, still_running):
    start_worker()
    save = unruly.saves.options(unique_key="document", debounce=0.01).delay
    old = save("old", fail=True, wait=still_running)
    journal.wait("run")
    wait_for(lambda: still_running or old.status == "failed")
    new = save("new")
    assert new.result(30) == "new"
    journal.open_gate()
    info = old.join(30)
    assert (info.status, info.error) == ("cancelled", f"superseded by job {new.id}")


@pytest.mark.parametrize("options", [{}, {"debounce": 60}, {"unique_for": 60}])
def test_a_unique_key_of_another_task_is_refused(queue, options):
    holder = unruly.pid.options(unique_key="k", **options).delay()
    with pytest.raises(DuplicateJob, match=f"job {holder.id} of another task, pid"):
        unruly.gated.options(unique_key="k", **options).delay()
    assert queue.stats().pending == 1
