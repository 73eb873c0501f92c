import json
import re
import signal
import subprocess

import pytest

from tests.support.commands import Running, run
from tests.support.waiting import wait_for

pytestmark = pytest.mark.usefixtures("queue")


def test_tailing_a_finished_job_prints_one_line(queue):
    job = queue.enqueue("send", queue="orders")
    job.cancel()
    assert re.fullmatch(rf"\S{{24}}  {job.id}  orders  send  \w+ -> cancelled  attempt 0\n", run("tail", job.id).stdout)
    assert json.loads(run("tail --json", job.id).stdout)["status"] == "JOB_STATUS_CANCELLED"
    assert "100" in run("tail", *range(101), status=2).stderr


def test_tailing_an_unknown_id_shows_the_others_and_then_fails(queue):
    job = queue.enqueue("send")
    job.cancel()
    done = run("tail ghost", job.id, status=1)
    assert "ghost  not found\n" in done.stdout and "-> cancelled" in done.stdout
    assert done.stderr == "error: NotFound: job not found: ghost (JOB_NOT_FOUND)\n"
    assert json.loads(run("tail ghost --json", status=1).stdout)["notice"] == "not_found"


def test_tailing_ids_ends_when_they_do(queue, tmp_path):
    job = queue.enqueue("t")
    with Running(tmp_path, f"tail {job.id}") as running:
        running.wait_for("-> pending")
        queue.consumer.claim()[0].ack()
        assert running.wait() == 0
        assert re.findall(r"-> (\w+)", running.stdout) == ["pending", "running", "complete"]


def test_tailing_a_queue_filters_and_ends_quietly_on_ctrl_c(queue, tmp_path):
    with Running(tmp_path, "tail --queue orders --type enqueued --type cancelled --debug") as running:
        running.wait_for("following orders")
        queue.enqueue("send", queue="elsewhere")
        job = queue.enqueue("send", queue="orders")
        queue.consumer.claim("orders")[0].nack(release=True)
        job.cancel()
        running.wait_for("cancelled")
        assert running.stop(signal.SIGINT) == 0
        assert [line[26:] for line in running.stdout.splitlines()] == [
            f"{job.id}  orders  send  enqueued -> pending  attempt 0",
            f"{job.id}  orders  send  cancelled -> cancelled  attempt 0",
        ]
        assert running.stderr.count("\n") == 1


@pytest.mark.own_server
def test_a_stopped_tail_costs_redis_no_memory_and_goes_on_where_it_was(queue, server, namespace, tmp_path):
    with Running(tmp_path, "tail --type cancelled --debug") as running, server.client(namespace) as client:
        running.wait_for("following")
        running.process.send_signal(signal.SIGSTOP)
        try:
            (job := queue.enqueue("t")).cancel()
            queue.enqueue_many("t", [()] * 20_000)
            assert client.info("commandstats").get("cmdstat_spublish", {"calls": 0})["calls"] <= 1
            assert sum(int(one["omem"]) for one in client.client_list()) == 0
            client.client_kill_filter(_type="normal")
        finally:
            running.process.send_signal(signal.SIGCONT)
        running.wait_for(job.id)


@pytest.mark.parametrize("line", ["tail", "jobs list --all --jsonl", "stats --watch --interval 50ms"])
def test_a_closed_pipe_ends_a_command_quietly(queue, tmp_path, line):
    queue.enqueue("t", delay=60)
    with Running(tmp_path, line, stdout=subprocess.PIPE) as running:
        running.process.stdout.close()
        wait_for(lambda: queue.enqueue("t", delay=60) and running.process.poll() is not None)
        assert (running.wait(), running.stderr) == (0, "")


def test_watch_refreshes_until_ctrl_c(queue, tmp_path):
    with Running(tmp_path, "stats --watch --interval 50ms --json") as running:
        running.wait_for('{"queues":[]}')
        queue.enqueue("t")
        running.wait_for('"ready":"1"')
        assert (running.stop(signal.SIGINT), running.stderr) == (0, "")
