"""What a token that is narrowed to some queues or tasks can and cannot get at."""

import pytest

from flexiq_redis import Queue
from tests.support.serving import read_event

DENIED, MISSING = (403, "SCOPE_DENIED"), (404, "JOB_NOT_FOUND")


@pytest.fixture
def mine(served):
    return served.token(*(f"{scope}:queue=mine-*" for scope in ("produce", "consume", "inspect", "admin")))


def test_a_job_out_of_reach_reads_as_one_that_never_was(served, queue, mine):
    def answers():
        return [
            served.get("/v1/jobs/theirs", mine),
            served.get("/v1/events:jobs?ids=theirs", mine),
            served.post("/v1/jobs:cancel", mine, {"ids": ["theirs"]}),
            served.post("/v1/jobs", mine, {"taskName": "a", "queue": "mine-1", "dependsOn": ["theirs"]}),
        ]

    before = answers()
    job = queue.enqueue("a", queue="other", job_id="theirs")
    assert [answer.text for answer in answers()] == [answer.text for answer in before]
    assert {answer.refusal for answer in before} == {MISSING}
    assert job.status == "pending"


def test_within_its_reach_a_token_does_everything(served, mine):
    job = served.post("/v1/jobs", mine, {"taskName": "a", "queue": "mine-1", "uniqueKey": "k"}).json["job"]
    assert served.post("/v1/jobs:move", mine, {"ids": [job["id"]], "to": "mine-2"}).json["job"]["queue"] == "mine-2"
    (held,) = served.post("/v1/claims", mine, {"queues": ["mine-2"]}).json["jobs"]
    assert served.post("/v1/claims:ack", mine, {"receipts": [held["receipt"]]}).json["job"]["id"] == job["id"]
    assert served.get("/v1/stats?queue=mine-2", mine).json["completed"] == "1"
    assert [row["queue"] for row in served.get("/v1/queues?queue=mine-2", mine).json["queues"]] == ["mine-2"]
    assert served.post("/v1/dlq:purge", mine, {"queue": "mine-2"}).status == 200


def test_a_task_s_registered_queue_counts_when_none_is_named(served, mine):
    app = Queue()
    for name, home in (("near", "mine-1"), ("far", "other")):
        app.task(name=name, queue=home)(lambda: None).delay()
    assert served.post("/v1/jobs", mine, {"taskName": "near"}).json["job"]["queue"] == "mine-1"
    assert served.post("/v1/jobs", mine, {"taskName": "far"}).refusal == DENIED
    assert served.post("/v1/jobs", served.token("produce:queue=default"), {"taskName": "far"}).refusal == DENIED


def test_one_entry_out_of_reach_refuses_a_whole_batch(served, queue, mine):
    jobs = [{"taskName": "a", "queue": "mine-1"}, {"taskName": "a", "queue": "other"}]
    for path in ("/v1/jobs:batch", "/v1/jobs:transaction"):
        assert served.post(path, mine, {"jobs": jobs}).refusal == DENIED
    assert queue.stats().pending == 0


def test_another_s_job_id_does_not_return_that_job(served, queue, mine):
    queue.enqueue("hidden", queue="other", job_id="taken")
    answer = served.post("/v1/jobs", mine, {"taskName": "a", "queue": "mine-1", "id": "taken"})
    assert answer.refusal == DENIED and "hidden" not in answer.text


def test_another_task_s_unique_key_neither_returns_nor_replaces_its_job(served, queue):
    token = served.token("produce:task=mine", "admin:task=mine")
    theirs = queue.enqueue("hidden", ["original"], unique_key="k")
    for extra in ({}, {"debounce": "1s"}):
        answer = served.post("/v1/jobs", token, {"taskName": "mine", "uniqueKey": "k", "args": [1]} | extra)
        assert answer.refusal == (409, "DUPLICATE_JOB") and theirs.id not in answer.text
    assert queue.codec.decode_call(theirs.info(payload=True).payload)[0] == ["original"]

    own = {"taskName": "mine", "uniqueKey": "k", "queue": "side"}
    first, again = (served.post("/v1/jobs", token, own).json for _ in range(2))
    assert again["deduplicated"] and again["job"]["id"] == first["job"]["id"]
    moved = served.post("/v1/jobs:move", token, {"ids": [first["job"]["id"]], "to": "default"})
    assert "DUPLICATE_JOB" in moved.text and theirs.id not in moved.text
    change = {"action": "move", "task": "mine", "to": "default"}
    progress = served.post("/v1/jobs:change", token, change)
    assert progress.json["data"]["firstRefusalReason"] == "DUPLICATE_JOB" and theirs.id not in progress.text
    assert theirs.id in served.post("/v1/jobs:change", served.token(), change).text


def test_a_job_cannot_be_moved_out_of_reach(served, queue, mine):
    job = queue.enqueue("a", queue="mine-1")
    assert served.post("/v1/jobs:move", mine, {"ids": [job.id], "to": "other"}).refusal == DENIED
    assert served.post("/v1/jobs:change", mine, {"action": "move", "queue": "mine-1", "to": "other"}).refusal == DENIED
    assert job.info().queue == "mine-1"


def test_another_s_receipt_or_queue_is_of_no_use(served, queue, mine):
    job = queue.enqueue("a", queue="other")
    assert served.post("/v1/claims", mine, {"queues": ["mine-1,other=2"]}).refusal == DENIED
    assert served.post("/v1/claims", served.token("consume:task=b"), {"queues": ["other"]}).refusal == DENIED
    (claim,) = queue.consumer.claim("other", worker="w")
    for receipt in (claim.receipt, job.id):
        assert served.post("/v1/claims:ack", mine, {"receipts": [receipt], "worker": "w"}).refusal == MISSING
    assert job.status == "running"


def test_streams_carry_nothing_from_out_of_reach(served, queue, mine):
    assert served.get("/v1/events?queue=mine-1&queue=other", mine).refusal == DENIED
    queue.enqueue("hidden", queue="other")
    job = queue.enqueue("a", queue="mine-1")
    with served.open("GET", "/v1/events?queue=mine-1&after=0", mine) as tail:
        assert [read_event(tail)["data"].get("jobId") for _ in range(2)] == [None, job.id]
    with served.open("GET", f"/v1/events:jobs?ids={job.id}", mine) as follow:
        assert read_event(follow)["data"]["queue"] == "mine-1"
        queue.jobs.move(job, to="elsewhere")
        job.cancel()
        events = list(iter(lambda: read_event(follow), None))
    assert events[-1]["data"]["error"]["reason"] == "JOB_NOT_FOUND" and "elsewhere" not in repr(events)


def test_a_schedule_within_reach_is_put_shown_and_changed(served, queue, mine):
    new = {"taskName": "a", "cron": "0 0 1 1 *", "queue": "mine-1", "args": [1]}
    for _ in range(2):
        assert served.ask("PUT", "/v1/periodic/own", mine, new).status == 200
    assert served.get("/v1/periodic/own", mine).json["periodicTask"]["args"] == [1]
    assert served.post("/v1/periodic/own/pause", mine).json["periodicTask"]["paused"]
    assert not served.post("/v1/periodic/own/resume", mine).json["periodicTask"]["paused"]
    assert served.post("/v1/periodic/own/trigger", mine).json["job"]["queue"] == "mine-1"
    for elsewhere in ("other", None):
        assert served.ask("PUT", "/v1/periodic/own", mine, new | {"queue": elsewhere}).refusal == DENIED
    assert served.ask("DELETE", "/v1/periodic/own", mine).json["periodicTask"]["queue"] == "mine-1"
    assert queue.schedules.list() == []


def test_a_schedule_out_of_reach_reads_as_absent_and_cannot_be_replaced(served, queue, mine):
    def answers():
        changes = [served.post(f"/v1/periodic/theirs/{verb}", mine) for verb in ("pause", "resume", "trigger")]
        others = [served.ask(method, "/v1/periodic/theirs", mine) for method in ("GET", "DELETE")]
        return [(answer.status, answer.text) for answer in changes + others]

    before = answers()
    theirs = queue.schedules.put("theirs", "hidden", "0 0 1 1 *", queue="other")
    assert answers() == before and {status for status, _ in before} == {404}
    taken = served.ask("PUT", "/v1/periodic/theirs", mine, {"taskName": "a", "cron": "* * * * *", "queue": "mine-1"})
    assert taken.refusal == DENIED and "hidden" not in taken.text and "other" not in taken.text
    assert (queue.schedules.get("theirs"), queue.stats().pending) == (theirs, 0)
