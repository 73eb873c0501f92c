import asyncio
import base64
import os

import pytest

from flexiq_redis import JobFailed, KeyMissing, Middleware, Queue, current_job
from tests.support import tasks
from tests.support.waiting import wait_for
from tests.support.workers import note

hooked = Queue()
HOOKED = f"{__name__}:hooked"


class Tracer(Middleware):
    def __init__(self, name):
        self.name = name

    def on_enqueue(self, job):
        job.headers[self.name] = f"{job.task}{list(job.args)}"

    def on_start(self, job):
        note("hook", step=f"start {self.name}")

    def on_outcome(self, job, result, error):
        note("hook", step=f"outcome {self.name} {result!r} {error!r}")
        raise RuntimeError("a broken hook changes nothing")


hooked.add_middleware(Tracer("outer"))
hooked.add_middleware(Tracer("inner"))


@hooked.on_worker_start
async def open_resources():
    if os.environ.get("TEST_FAIL_START"):
        raise RuntimeError("no database")
    hooked.loop = asyncio.get_running_loop()
    note("started")


@hooked.on_worker_stop
def close_resources():
    note("stopped")


@hooked.task(max_retries=0)
async def divide(a, b):
    assert asyncio.get_running_loop() is hooked.loop
    return [a / b, current_job.headers["inner"]]


def test_hooks_surround_the_job_and_the_process(start_worker, journal):
    hooked.configure()
    good, bad = divide.delay(4, 2), divide.delay(1, 0)
    assert start_worker(app=HOOKED, burst=True).wait() == 0
    result = [2.0, "test_hooks.divide[4, 2]"]
    assert good.result() == result
    expected = ["start outer", "start inner", f"outcome inner {result} None", f"outcome outer {result} None"]
    assert [entry.step for entry in journal.read("hook", good)] == expected
    assert journal.read("hook", bad)[-1].step == "outcome outer None ZeroDivisionError('division by zero')"
    assert (len(journal.read("started")), len(journal.read("stopped"))) == (1, 1)


def test_a_failing_start_hook_ends_the_worker_with_its_cause(start_worker):
    worker = start_worker(app=HOOKED, env={"TEST_FAIL_START": "1"})
    assert worker.wait() == 1
    assert "no database" in worker.log


@pytest.mark.parametrize(
    ("app", "cause"),
    [
        ("nowhere:queue", "No module named 'nowhere'"),
        ("os:queue", "os.queue does not exist"),
        ("os:sep", "is a str, not a Queue"),
        ("os", "holds 0 Queues"),
    ],
)
def test_an_app_that_cannot_be_used_is_named(start_worker, app, cause):
    worker = start_worker(app=app)
    assert worker.wait() == 1
    assert cause in worker.log.splitlines()[-1]


@pytest.mark.own_server
def test_redis_never_holds_the_plaintext_and_a_worker_without_the_key_loses_nothing(queue, server, start_worker):
    key = "one:" + base64.b64encode(os.urandom(32)).decode()
    with Queue(encryption_key=key) as sealed:
        jobs = [sealed.enqueue("echo", [text], unique_for=60) for text in ("secret", "secret" * 20_000)]
        failing = sealed.enqueue("raises", ["reject"])
        keyless = start_worker()
        wait_for(lambda: keyless.log.count("cannot run here") >= 3)
        keyless.stop()
        assert (queue.stats().pending, failing.info().retry_count) == (3, 0)
        queue.jobs.run(*jobs, failing)
        start_worker(env={"FLEXIQ_ENCRYPTION_KEY": key})
        assert [job.result(30) for job in jobs] == ["secret", "secret" * 20_000]
        with pytest.raises(JobFailed, match="no such customer"):
            failing.result(30)
        assert [group.count for group in sealed.dlq.summary(error="CUSTOMER")] == [1]
    assert queue.jobs.get(failing).error == "(encrypted)"
    with pytest.raises(KeyMissing, match="one"):
        queue.job(jobs[0].id).result()
    tasks.echo.delay("in the clear")
    stored = wait_for(lambda: b"in the clear" in (data := written(server)) and data)
    assert b"secret" not in stored
    assert b"customer" not in stored


def written(server):
    return b"".join(path.read_bytes() for path in server.directory.rglob("*.aof"))
