import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from flexiq_redis import Queue, Quota
from tests.support.commands import rows, run, run_json

pytestmark = pytest.mark.usefixtures("queue")

app = Queue()


@app.task(name="divide", queue="math", max_retries=0)
def divide(a, b):
    return a / b


def call_of(queue, answer):
    return queue.codec.decode_call(queue.jobs.get(answer["job"]["id"], payload=True).payload)


def test_enqueue_prints_fqs_table():
    done = run("enqueue send_email a@b.c --kw subject=Welcome -q mail --priority 5 --max-retries 3")
    header, rule, row = done.stdout.splitlines()
    assert header == "id                                    queue  task        status   priority  retries  created"
    assert rule == f"{'-' * 36}  -----  ----------  -------  --------  -------  {'-' * 24}"
    assert re.fullmatch(r"[0-9a-f-]{36}  mail   send_email  pending  5         0/3      \S{23}Z", row)
    assert "no running worker has task send_email on queue mail" in done.stderr


@pytest.mark.parametrize(
    ("typed", "received"),
    [
        *[("3", 3), ("hello", "hello"), ("a@b.c", "a@b.c"), ("true", True), ("null", None), ('{"x":1}', {"x": 1})],
        *[("[1,2]", [1, 2]), ('"3"', "3"), ("-5", -5), ("NaN", "NaN"), ("12e4567", "12e4567"), ("007", "007")],
        *[("", ""), ("a=b", "a=b"), (str(2**70), 2**70)],
    ],
)
def test_an_argument_is_json_or_else_a_string(queue, typed, received):
    args, kwargs = call_of(queue, run_json("enqueue t", typed, "--kw", f"k={typed}"))
    assert (args, kwargs, type(args[0])) == ([received], {"k": received}, type(received))


def test_a_payload_comes_from_the_flag_a_file_or_standard_input(queue, tmp_path):
    (tmp_path / "p.json").write_bytes(b'\xef\xbb\xbf{"a":\r\n1}\r\n')
    assert call_of(queue, run_json("enqueue t --payload [1,2]")) == ([1, 2], {})
    assert call_of(queue, run_json("enqueue t 7 --payload", f"@{tmp_path}/p.json")) == ([7], {"a": 1})
    assert call_of(queue, run_json("enqueue t --payload -", input='"x"')) == (["x"], {})


def test_json_has_fqs_shape(namespace):
    job_id = run_json("enqueue generate_report 2026 --kw format=pdf --max-retries 0")["job"]["id"]
    job = json.loads(run("jobs get", job_id, "--payload", "--json").stdout)["job"]
    expected = {"cancelRequested": False, "hasDeps": False, "id": job_id, "maxRetries": 0, "namespace": namespace}
    expected |= {"priority": 0, "queue": "default", "retryCount": 0, "status": "JOB_STATUS_PENDING", "timeout": "300s"}
    expected |= {"taskName": "generate_report", "args": [2026], "kwargs": {"format": "pdf"}}
    assert expected.items() <= job.items()
    assert job["createdAt"] == job["scheduledAt"]
    assert "payload" in job and None not in job.values() and list(job) == sorted(job)


def test_every_option_reaches_the_job(queue):
    parent = queue.enqueue("t")
    metadata = '{"b": 1,  "a": 2.50}'
    flags = "--timeout-ms 1500 --expires-in 1h --result-ttl-ms 60000 --delay 1m --concurrency-key c --unique-key u"
    run(f"enqueue t --id mine --priority -3 {flags} --notes -1 --depends-on {parent.id} --metadata", metadata)
    job = queue.jobs.get("mine")
    assert (job.timeout, job.result_ttl) == (timedelta(seconds=1.5), timedelta(minutes=1))
    assert job.expires_at - job.created_at == timedelta(hours=1)
    assert timedelta(minutes=1) <= job.scheduled_at - job.created_at < timedelta(seconds=61)
    assert (job.metadata, job.notes, job.unique_key, job.concurrency_key) == (metadata, "-1", "u", "c")
    assert (job.priority, job.waiting) == (-3, "blocked")
    assert run_json("jobs get mine")["job"]["timeout"] == "1.500s"
    run("enqueue t --id later --at 2099-01-01T01:00:00+01:00")
    assert queue.jobs.get("later").scheduled_at == datetime(2099, 1, 1, tzinfo=UTC)


def test_the_retry_flags_set_the_backoff(queue):
    run("enqueue t --id a --retry-strategy fixed --retry-base 10h --retry-max 10h")
    queue.consumer.claim()[0].nack("no")
    job = queue.jobs.get("a")
    assert timedelta(hours=4.9) < job.scheduled_at - job.created_at < timedelta(hours=10.1)


@pytest.mark.parametrize("flags", ["--id one", "--unique-key k", "--unique 1h", "--debounce 1h"])
def test_a_duplicate_returns_the_first_job(flags):
    first, second = (run_json(f"enqueue t 1 {flags}") for _ in range(2))
    assert (first["deduplicated"], second["deduplicated"]) == (False, True)
    assert first["job"]["id"] == second["job"]["id"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--delay 5", "'5' needs a unit"),
        ("--delay soon", "'soon' is not a duration"),
        ("--delay-ms -1", "'-1' is not a whole number"),
        ("--delay 1s --delay-ms 0", "--delay and --delay-ms"),
        ("--delay 1s --at 2030-01-01T00:00:00Z", "--delay and --at"),
        ("--at tomorrow", "'tomorrow' is not an RFC 3339 time"),
        ("--priority 99999999999999999999999", "priority must be"),
        ("-q 'a b'", "queue name 'a b'"),
        ("--kw novalue", "'novalue'"),
        ("--kw a=1 --kw a=2", "--kw a is given twice"),
        ("--payload {oops", "'{oops' is not valid JSON"),
        ("--payload @missing.json", "cannot read missing.json"),
        ("1 --payload [2]", "positional arguments"),
        ("--notes \udcff", "notes: must be valid Unicode"),
        ("--prority 1", "--priority"),
        ("--url ''", "it is empty"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(queue, flags, said):
    done = run(f"enqueue t {flags}", status=2)
    assert done.stderr.startswith("error: ") and said in done.stderr
    assert (done.stdout, queue.stats().pending) == ("", 0)


def test_an_unknown_dependency_is_refused():
    said = run("enqueue t --depends-on ghost", status=1).stderr
    assert said == "error: NotFound: dependency not found: ghost (JOB_NOT_FOUND)\n"


def test_a_full_queue_refuses_after_the_wait_for_room(queue):
    queue.quota.set(Quota(max_pending=0))
    assert "(QUEUE_FULL)" in run("enqueue t --wait-for-room 30ms", status=1).stderr
    queue.quota.set(Quota(max_pending=0, on_excess="drop"))
    assert "straight to the dead letters" in run("enqueue t").stderr


@pytest.mark.own_server
def test_replicas_that_do_not_confirm_are_reported(queue, monkeypatch):
    monkeypatch.setattr(app.core, "timeout", 2)
    assert "(NOT_DURABLE)" in run(f"enqueue t --replicas 1 --app {__name__}:app", status=1).stderr


def test_wait_shows_the_outcome(start_worker):
    start_worker()
    assert run_json("enqueue divide 6 3 -q math --wait")["job"]["returnValue"] == 2
    done = run("enqueue divide 1 0 --wait", status=1)
    assert "return a / b" in done.stdout
    assert "ZeroDivisionError" in done.stderr and "(JOB_FAILED)" in done.stderr
    assert "no running worker" not in done.stderr
    assert "(RESULT_TIMEOUT)" in run("enqueue unknown --wait-timeout 20ms", status=1).stderr


def test_an_app_stands_in_for_the_url_and_brings_its_tasks_defaults():
    (row,) = rows(f"--app {__name__}:app enqueue divide 1 2")
    assert (row["queue"], row["retries"]) == ("math", "0/0")
