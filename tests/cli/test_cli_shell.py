import json
import signal

import pytest

from tests.support.commands import Running, rows, run, run_json
from tests.support.waiting import wait_for

pytestmark = pytest.mark.usefixtures("queue")


def claim(flags=""):
    (job,) = run_json(f"claim {flags}")["jobs"]
    return job


def test_a_claim_has_the_payload_and_its_ack_stores_the_result(queue):
    queue.enqueue("low")
    job = queue.enqueue("ship it", [], {"kind": "docs"}, priority=5)
    assert rows("peek")[0]["payload"] == '{"kind": "docs"}'
    held = claim()
    assert (held["id"], held["kwargs"], held["status"]) == (job.id, {"kind": "docs"}, "JOB_STATUS_RUNNING")
    assert "not valid JSON" in run("ack --result done", held["receipt"], status=2).stderr
    run("touch --lease 1h", held["receipt"])
    assert rows("ack --result [1]", held["receipt"])[0]["status"] == "complete"
    assert job.result(0) == [1]


def test_an_empty_queue_is_an_error_only_if_asked():
    assert run_json("claim") == {"jobs": []}
    assert run_json("claim --wait-timeout 30ms --fail-empty", status=1) == {"jobs": []}


def test_a_stale_receipt_is_refused(queue):
    queue.enqueue("t")
    stale = claim("--lease none")["receipt"]
    assert run("reap").stdout == "took back 0 jobs\n"
    assert run_json("reap --older-than 0") == {"reaped": "1"}
    fresh = claim("--wait")["receipt"]
    assert "(LEASE_LOST)" in run("ack", stale, status=1).stderr
    run("ack", fresh)


def test_an_expired_lease_goes_to_the_next_claimer(queue):
    job = queue.enqueue("t")
    claim("--lease-ms 1")
    assert claim("--wait-timeout 30s")["id"] == job.id


def test_an_id_will_do_with_the_holders_name(queue, monkeypatch):
    job = queue.enqueue("t")
    assert run_json("--worker alice claim")["jobs"][0]["worker"] == "alice"
    assert "(LEASE_LOST)" in run("ack --worker bob", job.id, status=1).stderr
    monkeypatch.setenv("FLEXIQ_WORKER", "alice")
    run("ack", job.id)
    assert run_json("jobs get --result", job.id)["job"]["returnValue"] is None


def test_nack_spends_a_retry_and_release_does_not(queue):
    queue.enqueue("t")
    assert rows("nack --release", claim()["receipt"])[0]["retries"] == "0/5"
    assert rows("nack --delay 0 --error down", claim()["receipt"])[0]["retries"] == "1/5"
    receipt = claim("--wait")["receipt"]
    assert "--dlq and --release" in run("nack --dlq --release", receipt, status=2).stderr
    assert rows("nack --dlq", receipt)[0]["status"] == "dead"


def test_several_jobs_of_several_queues_are_claimed_at_once(queue):
    for name in "abc":
        queue.enqueue("t", queue=name)
    held = rows("claim -q a,b=2 --count 5")
    assert sorted(row["queue"] for row in held) == ["a", "b"]
    assert len(rows("ack", *(row["receipt"] for row in held))) == 2
    assert "'a=x'" in run("claim -q a=x", status=2).stderr


def test_a_waiting_claim_gets_the_next_job(queue, tmp_path):
    with Running(tmp_path, "claim --wait --json") as running:
        job = queue.enqueue("t", delay=0.5)
        assert running.wait() == 0
        assert json.loads(running.stdout)["jobs"][0]["id"] == job.id


def test_exec_gives_a_command_the_payload_and_is_listed_and_drained(queue, tmp_path):
    assert "no worker is alive" in run("workers --check", status=1).stderr
    with Running(tmp_path, "worker -q sh=2 --exec cat --concurrency 2") as running:
        text = "$(touch pwned); 'x'"
        assert queue.enqueue("any", [], {"text": text}, queue="sh").result(30) == {"text": text}
        wait_for(queue.workers.list)
        (row,) = rows("workers --check")
        assert (row["status"], row["queues"], row["running"][-2:]) == ("active", "sh=2", "/2")
        run("workers --check --queue other", status=1)
        run("workers --check --host elsewhere", status=1)
        assert rows("drain", row["id"])[0]["status"] == "draining"
        assert running.wait() == 0
    assert run("workers").stdout == "(none)\n" and not (tmp_path / "pwned").exists()


APP = """
from flexiq_redis import Queue
import helper

queue = Queue()

@queue.task(name="answer")
def answer():
    return helper.VALUE
"""


def test_reload_follows_edits_and_survives_a_syntax_error(queue, tmp_path):
    (tmp_path / "tasks.py").write_text(APP)
    (helper := tmp_path / "helper.py").write_text("VALUE = (")
    with Running(tmp_path, "worker --app tasks:queue --reload") as running:
        running.wait_for("starts again when a source file changes")
        assert "SyntaxError" in running.stderr
        helper.write_text("VALUE = 1")
        assert queue.enqueue("answer").result(30) == 1
        helper.write_text("VALUE = 2")
        wait_for(lambda: queue.enqueue("answer").result(30) == 2, 60)
        assert "has stopped" in running.stderr
        assert running.stop(signal.SIGINT) == 0


@pytest.mark.parametrize("flag", ["--burst", "--reload"])
def test_an_app_that_does_not_exist_gets_one_line(tmp_path, flag):
    with Running(tmp_path, f"worker --app nowhere:queue {flag}") as running:
        assert running.wait() == 2
        assert running.stderr.count("\n") == 1 and "cannot import the app 'nowhere:queue'" in running.stderr
