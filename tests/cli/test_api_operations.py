import asyncio
import base64
import json
import re

import pytest

from flexiq_redis import InvalidRequest, JobNotFound, Queue
from flexiq_redis.api.authorization import Access, Place
from flexiq_redis.api.decoding import from_query, to_query
from flexiq_redis.api.encoding import encode
from flexiq_redis.api.registry import find, operations
from flexiq_redis.api.schema import of_params
from flexiq_redis.cli.backends.direct import Direct
from flexiq_redis.model.tokens import Grant
from tests.support.commands import run, run_json

KEY = "k1:" + base64.b64encode(bytes(32)).decode()


def test_every_operation_has_its_own_route_a_scope_and_a_schema():
    every = operations()
    assert len({(operation.method, operation.path) for operation in every}) == len(every)
    for operation in every:
        schema = json.loads(json.dumps(of_params(operation.params)))
        assert operation.scopes and operation.description and operation.path.startswith("/v1/"), operation.name
        assert set(re.findall(r"{(\w+)}", operation.path)) <= schema["properties"].keys(), operation.name
        assert not (operation.method == "GET" and operation.changes), operation.name


def test_a_query_string_reads_like_json():
    for name, given in [
        ("jobs.list", {"olderThan": "1.5s", "limit": 3, "before": "2030-01-01T00:00:00Z", "queue": "true"}),
        ("jobs.get", {"id": "7", "payload": True, "result": False}),
        ("events.tail", {"queue": ["a", "b"], "after": 12}),
    ]:
        operation = find(name)
        assert operation.parse(from_query(operation.params, to_query(given))) == operation.parse(given)


@pytest.mark.parametrize(
    ("job", "said"),
    [
        ({}, "jobs[1].taskName: is required"),
        ([], "jobs[1]: must be an object, not an array"),
        ({"taskName": "t", "delay": 5}, "jobs[1].delay: must be a duration"),
        ({"taskName": "t", "priority": True}, "jobs[1].priority: must be a whole number"),
        ({"taskName": "t", "dependsOn": ["a", 1]}, "jobs[1].dependsOn[1]: must be text"),
        ({"taskName": "t", "task_name": "t"}, "unknown parameter 'task_name'"),
        ({"taskName": "t", "payload": "*"}, "jobs[1].payload: must be base64"),
        ({"taskName": "t", "payload": "e30="}, "entry 2: the encoded payload cannot be used"),
        ({"taskName": "t", "payload": "/wE="}, "entry 2: the encoded payload cannot be used"),
    ],
)
def test_a_bad_parameter_is_named_and_nothing_is_written(queue, job, said):
    with pytest.raises(InvalidRequest, match=re.escape(said)):
        Direct(queue).call("enqueue.many", {"jobs": [{"taskName": "t"}, job]})
    assert queue.stats().pending == 0


def test_operations_run_on_an_event_loop(queue):
    async def scenario():
        transport, enqueue, change = queue.core.transport, find("enqueue.one"), find("jobs.change")
        await transport.arun(enqueue.handler(queue, enqueue.parse({"taskName": "t"})))
        plan = change.handler(queue, change.parse({"action": "cancel", "all": True}))
        return [encode(report) async for report in transport.astream(plan)]

    assert [(report["changed"], report["done"]) for report in asyncio.run(scenario())] == [("1", False), ("1", True)]


def test_a_narrowed_token_is_held_to_its_queue(queue):
    def beyond(name, **given):
        touches = find(name).parse(given).touches()
        return queue.core.transport.run(Access([Grant.parse("admin:queue=mail")]).beyond_reach(queue, touches))

    queue.task(name="send", queue="mail")(lambda: None).options(job_id="mine").delay()
    queue.enqueue("other", job_id="theirs")
    receipt = queue.consumer.claim()[0].receipt

    assert beyond("jobs.get", id="mine") is None
    assert beyond("jobs.list", queue="mail") is None
    assert beyond("enqueue.one", taskName="send") is None
    assert beyond("consumer.claim", queues=["mail=2"]) is None
    assert beyond("jobs.list") == beyond("workers.list") == beyond("events.tail") == Place()
    assert beyond("enqueue.one", taskName="other") == Place("default", "other")
    assert beyond("enqueue.one", taskName="send", id="theirs") == Place()
    assert beyond("jobs.move", ids=["mine"], to="billing") == Place("billing", "send")
    assert beyond("jobs.change", action="move", queue="mail", to="billing") == Place("billing")
    assert beyond("consumer.claim", queues=["mail,billing"]) == Place("billing")
    for name, given in [
        ("jobs.get", {"id": "theirs"}),
        ("jobs.cancel", {"ids": ["mine", "theirs"]}),
        ("consumer.ack", {"receipts": [receipt]}),
        ("enqueue.one", {"taskName": "send", "dependsOn": ["theirs"]}),
        ("enqueue.many", {"jobs": [{"taskName": "send", "dependsOn": ["theirs"]}]}),
    ]:
        with pytest.raises(JobNotFound, match=r"^job not found: theirs$"):
            beyond(name, **given)


@pytest.mark.parametrize("padding", [0, 100_000])
def test_a_server_without_the_key_never_sees_the_plaintext(queue, monkeypatch, padding):
    traffic = []

    class Keyless(Direct):
        def call(self, name, given):
            answer = super().call(name, given)
            traffic.append(json.dumps([given, answer]))
            return answer

    secret = "secret" + "x" * padding
    monkeypatch.setattr("flexiq_redis.cli.backends.remote.Remote", lambda *_: Keyless(queue))
    monkeypatch.setenv("FLEXIQ_ENDPOINT", "unix:/unused")
    monkeypatch.setenv("FLEXIQ_ENCRYPTION_KEY", KEY)
    job_id = run_json("enqueue t --unique 1h", secret)["job"]["id"]
    (held,) = run_json("claim")["jobs"]
    assert held["args"] == [secret]
    run("nack --delay 0 --error", "secret\ndetail", held["receipt"])
    run("ack --result", json.dumps(secret), run_json("claim --wait")["jobs"][0]["receipt"])
    assert run_json("jobs get --result", job_id)["job"]["returnValue"] == secret
    assert traffic and "secret" not in "".join(traffic)

    with Queue() as keyed:
        assert keyed.job(job_id).result(0) == secret
        assert keyed.jobs.get(job_id, history=True).history[0].traceback == "secret\ndetail"
        assert keyed.enqueue("t", [secret], unique_for=60).id == job_id
    monkeypatch.delenv("FLEXIQ_ENCRYPTION_KEY")
    job = run_json("jobs get --payload --result", job_id)["job"]
    assert job.keys() >= {"payload", "result"} and not job.keys() & {"args", "kwargs", "returnValue"}
