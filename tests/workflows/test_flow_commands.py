"""`periodic`, `actions`, `workflows` and `tail RUN` on the command line."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from flexiq_redis.cli import main

ORDER = str(Path(__file__).parents[2] / "examples/order/order.yaml")


@pytest.fixture
def cli(queue):
    def run(*words, status=0, **options):
        result = CliRunner().invoke(main, words, **options)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in words else result.output

    return run


def serve(cli, result):
    (job,) = cli("claim", "--json")["jobs"]
    cli("ack", job["receipt"], "--result", json.dumps(result))
    return job


def test_a_schedule_is_put_shown_paused_triggered_and_deleted(cli):
    put = ("periodic", "put", "nightly-report", "daily", "--task", "build_report", "--cron", "0 0 2 * * *")
    assert "no worker is running" in cli(*put, "--timezone", "Europe/Berlin", "--kw", "n=3", "-q", "reports")
    shown = cli("periodic", "show", "nightly-report", "--json")["periodicTask"]
    assert (shown["args"], shown["kwargs"], len(shown["nextRuns"])) == (["daily"], {"n": 3}, 5)
    assert shown["fires"].startswith("at 02:00, every day")
    assert shown["fires"] in cli("periodic", "show", "nightly-report")
    assert shown["nextRuns"][4] in cli("periodic", "show", "nightly-report")
    assert "Europe/Berlin" in cli("periodic", "list", "--queue", "reports")
    assert cli("periodic", "list", "--task", "other") == "(none)\n"
    cli("periodic", "pause", "nightly-report")
    assert cli(*put, "--json")["periodicTask"]["paused"]
    assert cli("periodic", "trigger", "nightly-report", "--json")["job"]["taskName"] == "build_report"
    assert not cli("periodic", "resume", "nightly-report", "--json")["periodicTask"]["paused"]
    cli("periodic", "delete", "nightly-report")
    assert "NOT_FOUND" in cli("periodic", "show", "nightly-report", status=1)
    assert "never comes" in cli("periodic", "put", "s", "--task", "t", "--cron", "0 0 30 2 *", status=2)


def test_an_action_is_registered_invoked_and_served_from_a_shell(cli):
    cli("actions", "register", "resize", "--timeout", "30s", "--max-retries", "3")
    assert cli("actions", "list", "--json")["actions"][0]["timeout"] == "30s"
    invoke = ("actions", "invoke", "resize", '{"width": 200}', "--idempotency-key", "k")
    job = cli(*invoke, "--json")["job"]
    assert "RESULT_TIMEOUT" in cli(*invoke, "--wait-timeout", "10ms", status=1)
    assert serve(cli, "done")["kwargs"] == {"width": 200}
    assert '"done"' in cli("actions", "status", job["id"])
    assert cli(*invoke, "--wait", "--json")["job"]["returnValue"] == "done"
    assert "not valid JSON" in cli("actions", "invoke", "resize", "{width: 200}", status=2)


def test_a_run_is_driven_and_tailed_from_a_shell(cli):
    cli("workflows", "create", "-f", ORDER)
    assert "order" in cli("workflows", "definitions")
    run = cli("workflows", "start", "order", '{"order_id": 1, "amount": 2}', "--json")["run"]
    assert run["definition"]["steps"][1]["transitions"]["timeout"] == "refund"
    command = [sys.executable, "-m", "flexiq_redis", "tail", run["id"]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as tail:
        try:
            assert tail.stdout.readline().endswith("started order 1\n")
            serve(cli, {"charge_id": "c"})
            assert run["id"] in cli("workflows", "list", "--status", "waiting")
            cli("workflows", "signal", run["id"], "approval", '{"outcome": "approved"}')
            serve(cli, "\x1b[2Jparcel")
            assert tail.wait(30) == 0
            assert tail.stdout.read().endswith("ship  ended completed -> flo.Completed\n")
        finally:
            tail.kill()
    ended = cli("workflows", "status", run["id"], "--outputs", "--json")["run"]
    assert (ended["status"], ended["output"]) == ("RUN_STATUS_COMPLETED", "\x1b[2Jparcel")
    assert (ended["steps"][0]["output"], ended["steps"][3]["state"]) == ({"charge_id": "c"}, "STEP_STATE_PENDING")
    assert "\x1b" not in cli("workflows", "status", run["id"], "--wait")


def test_waiting_for_a_cancelled_run_exits_with_1(cli):
    cli("workflows", "create", "-f", "-", input=Path(ORDER).read_text())
    run = cli("workflows", "start", "order", '{"order_id": 1, "amount": 2}', "--json")["run"]
    assert "cancelled" in cli("workflows", "cancel", run["id"])
    assert "RUN_FAILED" in cli("workflows", "status", run["id"], "--wait", status=1)


def test_a_bad_definition_is_refused_with_its_file_and_line(cli, tmp_path):
    (bad := tmp_path / "bad.yaml").write_text(Path(ORDER).read_text().replace("retry:", "retyr:"))
    assert "bad.yaml: line 11, start.retyr: unknown key" in cli("workflows", "create", "-f", str(bad), status=2)
