"""A write that is sent again takes effect once, and a refusal is not repeated."""

from itertools import count

import pytest

from flexiq_redis import InvalidRequest, Quota
from tests.support.commands import run, run_json
from tests.support.proxy import Proxy
from tests.support.serving import read_event

KEY = {"Idempotency-Key": "one"}
TWO_APPROVALS = """
kind: Workflow
name: order
version: "1"
start:
  wait_for_signal: {type: approval}
  transitions: {success: second}
steps:
  second:
    wait_for_signal: {type: approval}
    transitions: {success: flo.Completed}
"""


@pytest.fixture
def send(served):
    token = served.token()
    return lambda path, body=None, method="POST": served.ask(method, path, token, body, KEY)


@pytest.fixture
def order(queue):
    queue.workflows.create(TWO_APPROVALS)
    return queue.workflows.start("order")


def test_a_refused_enqueue_is_tried_afresh(send, queue):
    queue.quota.set(Quota(max_pending=1))
    queue.enqueue("a")
    assert send("/v1/jobs", {"taskName": "a"}).refusal == (429, "QUEUE_FULL")
    queue.quota.clear()
    first, again = (send("/v1/jobs", {"taskName": "a"}).json for _ in range(2))
    assert first["job"]["id"] == again["job"]["id"] and queue.stats().pending == 2


def test_of_a_batch_only_the_refused_jobs_are_tried_again(send, queue):
    queue.quota.set(Quota(max_pending=2))
    batch, seen = {"jobs": [{"taskName": "a", "args": [n]} for n in range(5)]}, []
    for accepted in (2, 4, 5, 5):
        outcomes = send("/v1/jobs:batch", batch).json["outcomes"]
        assert ["error" in outcome for outcome in outcomes] == [n >= accepted for n in range(5)]
        for claim in queue.consumer.claim(count=5):
            seen += claim.args
            claim.ack()
            queue.jobs.delete(claim.job.id)
    assert seen == list(range(5))


def test_a_refused_change_to_a_job_is_tried_afresh(send, queue):
    job = queue.enqueue("a")
    assert "error" in send("/v1/dlq:replay", {"ids": [job.id]}).json["outcomes"][0]
    for status in ("pending", "dead"):
        queue.jobs.bury(job)
        assert "error" not in send("/v1/dlq:replay", {"ids": [job.id]}).json["outcomes"][0]
        assert job.status == status


def test_a_claim_gets_the_same_jobs_unless_it_got_none(send, queue):
    assert send("/v1/claims").json["jobs"] == []
    queue.enqueue_many("a", [(1,), (2,)])
    first, again = send("/v1/claims").json, send("/v1/claims").json
    assert first == again and queue.stats().running == 1
    ack = {"receipts": [first["jobs"][0]["receipt"]]}
    assert ["error" in send("/v1/claims:ack", ack).json["outcomes"][0] for _ in range(2)] == [False, False]


def test_a_late_copy_does_not_undo_a_later_change(send, queue):
    for path in ("pause", "resume", "pause"):
        assert send(f"/v1/queues:{path}", {"queue": "mail"}).status == 200
    assert not queue.stats("mail").paused


def test_a_trigger_an_invocation_and_a_start_answer_with_what_they_first_made(send, queue, order):
    send("/v1/periodic/nightly", {"taskName": "a", "cron": "0 0 1 1 *"}, "PUT")
    queue.actions.register("resize")
    made = {
        "/v1/periodic/nightly/trigger": "job",
        "/v1/actions/resize/invoke": "job",
        "/v1/workflows/order/runs": "run",
    }
    for path, what in made.items():
        assert send(path).json[what]["id"] == send(path).json[what]["id"]
    assert (queue.stats().pending, len(queue.workflows.list().items)) == (2, 2)
    assert [send("/v1/periodic/nightly", method="DELETE").status for _ in range(2)] == [200, 200]


def test_a_token_is_minted_once_and_its_secret_is_not_shown_again(send, queue):
    first, again = (send("/v1/tokens", {"name": "ci", "scopes": ["read"], "expireDays": 1}) for _ in range(2))
    assert again.refusal == (409, "WRONG_STATE") and first.json["token"]["id"] in again.text
    assert [token.name for token in queue.tokens.list()].count("ci") == 1


def test_a_change_by_filter_reaches_no_further_jobs(served, queue):
    def delete(limit):
        with served.open("POST", "/v1/jobs:change", token, {"action": "delete", "all": True, "limit": limit}, KEY) as s:
            return list(iter(lambda: read_event(s), None))

    token = served.token()
    queue.enqueue_many("a", [()] * 1500)
    first = delete(700)
    assert first[-2]["data"]["changed"] == "700"
    assert delete(700) == first and queue.stats().pending == 800


def test_the_replies_to_one_request_are_bounded_and_expire(served, queue, server):
    def purge():
        with served.open("POST", "/v1/jobs:change", token, {"action": "delete", "all": True}, KEY) as stream:
            return list(iter(lambda: read_event(stream), None))[-1]

    token, client, ids = served.token(), server.client(), (f"{n:0100}" for n in count())
    for _ in range(3):
        served.post("/v1/jobs:batch", token, {"jobs": [{"taskName": "a", "id": next(ids)} for _ in range(8000)]})
    assert purge()["event"] == "end"
    (key,) = client.scan_iter(f"flexiq:{{{queue.namespace}}}:replies:*", count=5000)
    assert sum(map(len, client.hvals(key))) < 4.5 * 2**20 and 0 < client.ttl(key) <= 60
    queue.enqueue("a")
    assert purge()["data"]["error"]["reason"] == "WRONG_STATE" and queue.stats().pending == 1


def test_a_resent_signal_passes_one_wait(send, order):
    assert [send(f"/v1/runs/{order.id}/signal", {"name": "approval"}).status for _ in range(2)] == [200, 200]
    assert (order.info().step, order.status) == ("second", "waiting")


def test_a_signal_with_a_key_counts_once_even_after_the_run_has_ended(order, remote):
    assert [order.signal("approval", key="ann").step for _ in range(2)] == ["second", "second"]
    assert "already" in run(f"workflows signal {order.id} approval --key ann").stderr
    assert not run_json(f"workflows signal {order.id} approval --key bob")["deduplicated"]
    assert order.signal("approval", key="bob").status == "completed"
    with pytest.raises(InvalidRequest, match="key"):
        order.signal("approval", key="")


def test_the_command_line_resends_every_write_whose_answer_is_lost(remote, queue, order):
    queue.enqueue_many("a", [()] * 6)
    with Proxy(remote.port) as proxy:

        def lose_answer_to(line):
            dropped = proxy.drop_reply(b"Idempotency-Key")
            answer = run_json(f"{line} --endpoint http://127.0.0.1:{proxy.port}")
            assert dropped.is_set()
            return answer

        assert lose_answer_to(f"workflows signal {order.id} approval")["run"]["step"] == "second"
        lose_answer_to("ack " + lose_answer_to("claim")["jobs"][0]["receipt"])
        assert lose_answer_to("jobs delete --status pending --limit 2")["changed"] == "2"
    assert (queue.stats().pending, queue.stats().running, order.status) == (3, 0, "waiting")
