"""Schedules, fired by real workers in real time."""

import os
import time
from datetime import datetime
from itertools import pairwise

from flexiq_redis import Queue, current_job
from tests.support.waiting import wait_for
from tests.support.workers import note

if skew := float(os.environ.get("TEST_CLOCK_SKEW", 0)):
    real_time, real_time_ns = time.time, time.time_ns
    time.time = lambda: real_time() + skew
    time.time_ns = lambda: real_time_ns() + int(skew * 1e9)

app = Queue()


@app.task(name="mark")
def mark(label):
    note(label, tick=current_job.headers["flexiq-tick"])


if os.environ.get("TEST_DECLARE"):
    app.periodic("* * * * * *", args=["declared"], schedule_name="every-second")(mark)


def test_five_workers_with_skewed_clocks_run_each_tick_once(queue, start_worker, journal):
    for seconds in (-3600, -2, 0.5, 2, 3600):
        start_worker(env={"TEST_CLOCK_SKEW": str(seconds), "TEST_DECLARE": "1"}, concurrency=1)
    wait_for(lambda: len(queue.workers.list()) == 5, 60)
    journal.wait("declared", count=len(journal.read("declared")) + 3)
    fired = queue.schedules.pause("every-second").fired
    runs = journal.wait("declared", count=fired)
    ticks = sorted(datetime.fromisoformat(run.tick) for run in runs)
    assert len(runs) == fired
    assert all(earlier < later for earlier, later in pairwise(ticks))
    assert all(queue.jobs.get(run.id).created_at >= datetime.fromisoformat(run.tick) for run in runs)


def test_a_running_worker_fires_a_schedule_that_is_put_later(queue, start_worker):
    start_worker(command="cat")
    wait_for(queue.workers.list)
    queue.schedules.put("s", "anything", "* * * * * *", args=["hello"])
    job_id = wait_for(lambda: queue.schedules.get("s").last_job_id)
    assert queue.job(job_id).result(30) == ["hello"]


def test_a_burst_fires_what_is_due_and_exits(queue, server, start_worker, journal):
    due = queue.schedules.put("s", mark, "* * * * * *", args=["burst"]).next_run
    wait_for(lambda: server.client(queue.namespace).time()[0] >= due.timestamp())
    assert start_worker(burst=True).wait() == 0
    assert len(journal.read("burst")) == queue.schedules.get("s").fired >= 1
