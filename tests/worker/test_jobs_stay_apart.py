"""Whatever a job does to its process, other jobs go on."""

import os
import pty
import shutil
import signal
import socket
import subprocess

import pytest

from tests.support import unruly
from tests.support.commands import PROGRAM
from tests.support.waiting import alive, wait_for
from tests.support.workers import ROOT

COMMAND = [*PROGRAM, "worker", "--app", "tests.support.unruly:app"]


def test_each_async_job_is_its_own_task(queue, start_worker):
    jobs = queue.enqueue_many(unruly.own_task, [()] * 300)
    start_worker()
    assert {job.result(30) for job in jobs} == {False}


def test_async_jobs_with_long_timeouts_share_a_process(queue, start_worker, journal):
    jobs = queue.enqueue_many(unruly.agated, [()] * 100, timeout=900)
    start_worker(concurrency=100)
    journal.wait("run", count=100)
    journal.open_gate()
    assert len({job.result(30) for job in jobs}) == len(journal.read("import")) == 1


@pytest.mark.parametrize("task", unruly.WRAPPED, ids=lambda task: task.name)
def test_whatever_gives_a_coroutine_runs_on_the_workers_loop(queue, start_worker, task):
    start_worker()
    assert task.delay().result(30) == task.name


def test_a_wrapped_coroutine_is_cancelled_at_its_timeout(queue, start_worker, journal):
    start_worker()
    assert "JobTimeout" in unruly.WRAPPED[0].apply_async((3600,), timeout=0.5).join(30).error
    assert unruly.pid.delay().result(30) == journal.read("import")[0].pid


def test_changes_to_a_process_do_not_reach_those_started_later(queue, start_worker):
    start_worker()
    before = unruly.surroundings.delay().result(30)
    change = "os.chdir('/'); os.environ.clear(); os.environ['MARK'] = '1'; os.umask(0o777); sys.path.clear()"
    unruly.runs.delay(f"{change}; os.nice(3); subprocess.Popen = None").result(30)
    assert unruly.surroundings.delay().result(30)[0] == before[0]
    assert unruly.own_surroundings.delay().result(30) == before
    unruly.runs_isolated.delay(change).result(30)
    assert unruly.own_surroundings.delay().result(30) == before


def test_a_job_that_freezes_time_stops_no_other(queue, start_worker):
    freeze = """
real = time.monotonic
for module in list(sys.modules.values()):
    if getattr(module, "monotonic", None) is real:
        module.monotonic = lambda: 1.0
"""
    start_worker()
    unruly.runs.delay(freeze).result(30)
    assert "JobTimeout: ran longer" in unruly.spins.delay().join(30).error
    assert unruly.pid.delay().result(30)


def test_a_forked_copy_ends_where_its_task_does(queue, start_worker):
    start_worker()
    for task in unruly.FORKING:
        assert [task.delay(code).result(30) for code in ("pass", "sys.exit(3)", "1 / 0")] == [0, 3, 1]


def test_a_job_that_prompts_on_the_terminal_does_not_suspend_the_others(queue, journal):
    terminal, theirs = pty.openpty()
    worker = subprocess.Popen(
        COMMAND, cwd=ROOT, start_new_session=True, preexec_fn=lambda: open(os.ttyname(theirs)).close()
    )
    try:
        prompt = unruly.runs.delay("assert subprocess.run('read _ < /dev/tty', shell=True).returncode")
        assert prompt.result(30) == unruly.pid.delay().result(30)
    finally:
        worker.terminate()
        worker.wait(30)
        os.close(terminal)
        os.close(theirs)


def test_as_pid_one_it_reaps_orphans_and_stops_on_sigterm(queue, journal):
    unshare = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("PID namespaces are not allowed here")
    count = "assert not [p for p in os.listdir('/proc') if p.isdigit() and not alive(p)]"
    with subprocess.Popen([*unshare, *COMMAND], cwd=ROOT) as outer:
        try:
            unruly.runs.delay("os.system('for n in 1 2 3; do (sleep 0 &); done')").result(30)
            wait_for(lambda: unruly.runs.delay(count).join(30).status == "complete")
            unruly.runs.delay("os.kill(1, 15)").result(30)
            assert outer.wait(30) == 0
        finally:
            outer.kill()


def test_every_exception_fails_its_attempt_once_and_is_recorded(queue, start_worker, journal):
    start_worker()
    for name in unruly.ODD:
        info = (job := unruly.raises.delay(name)).join(30)
        assert (info.status, info.lost_count, info.error.partition(":")[0]) == ("dead", 0, name)
        assert "in raises" in job.info(history=True).history[0].traceback
    assert len(journal.read("run")) == len(unruly.ODD)
    assert len(journal.read("import")) == 1


def test_an_ended_jobs_objects_are_freed_without_a_collection(queue, start_worker):
    start_worker()
    for task in (unruly.holds, unruly.aholds):
        for fail in (False, True):
            task.delay(fail).join(30)
    wait_for(lambda: unruly.still_held.delay().result(30) == [0, 6])


def test_what_a_task_prints_outlives_its_process(queue, start_worker):
    worker = start_worker()
    unruly.prints.delay()
    wait_for(lambda: "half a line" in worker.log)


def test_sighup_stops_gracefully_however_often_it_comes(queue, start_worker, journal):
    worker = start_worker()
    job = unruly.gated.delay()
    (run,) = journal.wait("run")
    worker.signal(signal.SIGHUP)
    wait_for(lambda: "stopping" in worker.log)
    worker.signal(signal.SIGHUP)
    os.kill(run.pid, signal.SIGHUP)
    journal.open_gate()
    assert worker.wait() == 0
    assert (job.result(0), len(journal.read("stopped"))) == (run.pid, 1)


def test_a_stop_that_reaches_every_process_while_they_start_is_no_error(queue, start_worker, journal):
    # As when a service manager's signal arrives before the child has set its handlers.
    worker = start_worker(env={"TEST_PATCH": "os.kill(os.getppid(), 15); os.kill(os.getpid(), 9)"})
    assert worker.wait() == 0


def test_an_isolated_job_whose_task_has_left_the_code_on_disk_waits_at_no_cost(queue, start_worker, journal):
    worker = start_worker(env={"TEST_WITHOUT": "own_pid"})
    job = unruly.own_pid.delay()
    wait_for(lambda: "no longer has this task" in worker.log)
    info = wait_for(lambda: (found := job.info()).status == "pending" and found)
    assert (info.retry_count, info.lost_count) == (0, 0)


def test_each_process_knows_which_it_is_and_the_supervisor_imports_nothing(queue, start_worker, journal):
    worker = start_worker(processes=2)
    assert {(entry.index, entry.isolated) for entry in journal.wait("import", count=2)} == {(0, False), (1, False)}
    isolated = unruly.own_pid.delay().result(30)
    assert [entry.pid for entry in journal.read("import") if entry.isolated] == [isolated]
    with open(f"/proc/{worker.pid}/maps") as maps:
        assert "_lsprof" not in maps.read(), "the app imports cProfile"


def test_an_app_may_open_a_port_as_it_loads(queue, start_worker, journal):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    start_worker(env={"TEST_PORT": str(port)})
    first = unruly.pid.apply_async(timeout=3600).result(30)
    unruly.spins.delay().join(30)
    assert unruly.pid.delay().result(30) != first
    insists = unruly.own_pid.delay()
    info = wait_for(lambda: (found := insists.info()).lost_count and found)
    assert (info.status, info.retry_count) == ("pending", 0)
    assert "could not start" in info.error and "Address already in use" in info.error


@pytest.mark.parametrize(
    ("library", "patch"),
    [
        ("gevent", "from gevent import monkey; monkey.patch_all()"),
        ("eventlet", "import eventlet as e; e.monkey_patch()"),
    ],
)
def test_green_threads_are_refused_by_name(queue, start_worker, library, patch):
    pytest.importorskip(library)
    refused = start_worker(env={"TEST_PATCH": patch})
    assert refused.wait() == 1
    assert f"{library}'s patches" in refused.log.splitlines()[-1]
    worker = start_worker()
    patched = unruly.runs.delay(patch).join(30)
    wait_for(lambda: f"{library}'s patches" in worker.log)
    assert unruly.pid.delay().result(30) and patched.status.ended


@pytest.mark.parametrize("task", [unruly.pid, unruly.own_pid], ids=["shared", "isolated"])
def test_a_process_is_replaced_after_its_number_of_jobs(queue, start_worker, task):
    jobs = queue.enqueue_many(task, [()] * 30)
    assert start_worker(max_jobs_per_process=10, concurrency=1 + 3 * (task is unruly.pid), burst=True).wait() == 0
    pids = [job.result(0) for job in jobs]
    assert [pids.count(pid) for pid in set(pids)] == [10] * 3


@pytest.mark.parametrize("task", [unruly.grows, unruly.own_grows], ids=["shared", "isolated"])
def test_a_process_is_replaced_once_it_has_grown_too_large(queue, start_worker, task):
    start_worker(max_memory=200_000_000, concurrency=1)
    first, second, third = (job.result(30) for job in queue.enqueue_many(task, [(1,), (200_000_000,), (1,)]))
    assert first == second != third
    wait_for(lambda: not alive(first))


def test_a_replacement_leaves_room_for_the_jobs_that_its_predecessor_still_runs(queue, start_worker, journal):
    jobs = queue.enqueue_many(unruly.gated, [()] * 6)
    start_worker(max_jobs_per_process=2, concurrency=3)
    journal.wait("run", count=3)
    assert queue.stats().running == 3
    journal.open_gate()
    assert len({job.result(30) for job in jobs}) == 3
