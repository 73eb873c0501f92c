import os
import subprocess
import sys
import time

import pytest

from flexiq_redis import Backoff, Queue, ResultTimeout, current_job, testing

app = Queue("unix:///nowhere/production.sock", namespace="production")


@app.task(queue="reports", retry=Backoff("fixed", 0))
def first():
    if not current_job.retry_count:
        raise ValueError("once")
    return os.getpid(), second.delay().id


@app.task
def second():
    return "done"


@app.task
def endless():
    while True:
        time.sleep(0.01)


@pytest.fixture
def flexiq_app():
    return f"{__name__}:app"


def test_a_real_worker_empties_the_queue_on_a_private_server(flexiq_live):
    job = first.delay()
    assert Queue().get_job(job.id).status == "pending"
    flexiq_live.run_worker()
    pid, follower = job.result(0)
    assert pid != os.getpid()
    assert app.job(follower).result(0) == "done"


def test_a_worker_that_stays_busy_is_stopped(flexiq_app):
    with testing.live(flexiq_app) as live:
        endless.delay()
        with pytest.raises(ResultTimeout, match="still busy"):
            live.run_worker(timeout=0.5)
        assert app.workers.list() == []
    assert app.namespace == "production"


def test_the_inline_fixture_runs_jobs(flexiq_inline):
    assert first.delay().result()[0] == os.getpid()


def test_the_record_fixture_keeps_jobs(flexiq_record):
    second.delay()
    assert [job.task for job in flexiq_record.enqueued()] == [second.name]


def test_the_plugin_imports_nothing_until_a_fixture_is_used(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\nflexiq_app = tasks:queue\n")
    (tmp_path / "tasks.py").write_text("from flexiq_redis import Queue\nqueue = Queue()\n")
    (tmp_path / "test_project.py").write_text(
        "import sys\n"
        "def test_unused(request):\n"
        "    loaded = {name for name in sys.modules if name.startswith(('flexiq_redis.', 'redis', 'orjson'))}\n"
        "    assert loaded == {'flexiq_redis.contrib', 'flexiq_redis.contrib.pytest_plugin'}\n"
        "    assert not [name for name in request.fixturenames if 'flexiq' in name]\n"
        "def test_used(flexiq_record):\n"
        "    assert flexiq_record.queue is sys.modules['tasks'].queue\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error", "-p", "flexiq_redis.contrib.pytest_plugin"]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout + done.stderr
