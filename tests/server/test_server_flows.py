"""Schedules, actions and workflows through a server, and webhooks as their workers."""

import signal
from base64 import b64encode
from pathlib import Path

from flexiq_redis import Queue, chain
from tests.support.commands import Running, run, run_json
from tests.support.receiver import Receiver, Serving, payload, result
from tests.support.waiting import wait_for

ORDER = Path(__file__).parents[2] / "examples/order/order.yaml"


def serve(value):
    (job,) = run_json("claim")["jobs"]
    run("ack", job["receipt"], "--result", value)
    return job


def test_schedules_and_actions_work_through_a_server(remote):
    run("periodic put 'a b' daily --task report --cron '0 0 1 1 *' --timezone Europe/Berlin")
    assert run_json("periodic pause 'a b'")["periodicTask"]["paused"]
    assert not run_json("periodic resume 'a b'")["periodicTask"]["paused"]
    run("periodic trigger 'a b'")
    assert serve("1")["args"] == ["daily"]
    run("periodic delete 'a b'")
    assert run("periodic list").stdout == "(none)\n"

    run("actions register resize --timeout 30s")
    assert run_json("actions list")["actions"][0]["timeout"] == "30s"
    invoke = "actions invoke resize '{\"width\": 200}' --idempotency-key k"
    assert "RESULT_TIMEOUT" in run(f"{invoke} --wait-timeout 10ms", status=1).stderr
    assert serve('"done"')["kwargs"] == {"width": 200}
    assert run_json(f"{invoke} --wait")["job"]["returnValue"] == "done"


def test_a_run_is_driven_and_tailed_through_a_server(remote, tmp_path):
    run("workflows create -f", ORDER)
    assert "cannot start order" in run("workflows start order {}", status=2).stderr
    done, dropped = (run_json("workflows start order", '{"order_id": 1, "amount": 2}')["run"]["id"] for _ in range(2))
    assert run_json("workflows cancel", dropped)["run"]["status"] == "RUN_STATUS_CANCELLED"
    with Running(tmp_path, f"tail {done}") as tail:
        tail.wait_for("started order 1")
        serve('{"charge_id": "c"}')
        run("workflows signal", done, "approval", '{"outcome": "approved", "by": "ann"}')
        assert serve('"shipped"')["kwargs"] == {"order_id": 1, "approver": "ann"}
        assert tail.wait() == 0
    assert tail.stdout == run("tail", done).stdout and tail.stdout.endswith("ended completed -> flo.Completed\n")
    assert run_json("workflows status --wait", done)["run"]["output"] == "shipped"
    assert [one["id"] for one in run_json("workflows list --status completed")["runs"]] == [done]


def test_a_webhook_serves_steps_for_as_long_as_a_server_runs(queue, tmp_path, monkeypatch):
    with Receiver().start() as receiver, Serving(tmp_path) as serving:
        receiver.answer = lambda call: result(call, value={"charge_id": "c", "got": payload(call)})
        queue.webhooks.add("hook", receiver.url, queues="default", secrets="s3cret")
        queue.workflows.create(ORDER)
        order = queue.workflows.start("order", {"order_id": 1, "amount": 2})
        order.signal("approval", {"outcome": "approved", "by": "ann"})
        # Reading the run would move it on, so that waits until the server has done so alone.
        assert [request.said["params"]["type"] for request in receiver.wait(2)] == ["charge", "ship"]
        assert order.result(60)["got"] == {"order_id": 1, "approver": "ann"}

        receiver.answer = lambda call: result(call, value=1)
        monkeypatch.setenv("FLEXIQ_ENCRYPTION_KEY", f"k1:{b64encode(b'k' * 32).decode()}")
        with Queue() as keyed:
            chain(keyed.signature("first"), keyed.signature("second")).delay()
        (dead,) = wait_for(lambda: queue.dlq.list().items)
        assert dead.task == "second" and "cannot put encrypted results" in dead.error and len(receiver.requests) == 3
        serving.stop(signal.SIGKILL)
    queue.enqueue("a")
    wait_for(lambda: queue.stats().unserved == 1)
    assert not queue.doctor().healthy
