import json
import os
import pty
import signal
import subprocess
from contextlib import suppress

import pytest

from flexiq_redis import QueueSettings, Quota
from tests.support.commands import Running, rows, run, run_json
from tests.support.waiting import wait_for

pytestmark = pytest.mark.usefixtures("queue")

CONVEYOR = """// tasks.json
[
  {"type": "order:charge",  "queue": "billing", "json": {"id": "order-42"}, "priority": 7},
  {"type": "email:receipt", "queue": "mail",    "json": {"id": "order-42"}, "max_retry": 0, "in": "5m", "at": ""},
  {"type": "ledger:post",                        "json": {"id": "order-42"}, "max_retry": 2, "retention": "1h30m",
   "id": "mine", "unique": "1h", "expires_in": "2h"}
]
"""


@pytest.fixture
def write(tmp_path):
    def write(content):
        (path := tmp_path / "jobs").write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def lines(count, **keys):
    return "".join(json.dumps({"task": "t", "args": [n], **keys}) + "\n" for n in range(count))


@pytest.mark.parametrize("text", [CONVEYOR, "\ufeff" + CONVEYOR.replace("\n", "\r\n\r\n")])
def test_a_transaction_reads_conveyors_file(queue, write, text):
    shown = [(r["queue"], r["task"], r["priority"], r["retries"]) for r in rows("enqueue-tx --file", write(text))]
    assert shown == [
        ("billing", "order:charge", "7", "0/5"),
        ("mail", "email:receipt", "0", "0/5"),
        ("default", "ledger:post", "0", "0/2"),
    ]
    job = run_json("jobs get mine --payload")["job"]
    assert (job["kwargs"], job["resultTtl"], queue.stats("mail").scheduled) == ({"id": "order-42"}, "5400s", 1)


def test_a_transactions_entries_can_depend_on_each_other(write):
    path = write('[{"task": "a", "id": "first", "max_retries": 0}, {"task": "b", "depends_on": ["first"]}]')
    first, second = run_json("enqueue-tx --file", path)["jobs"]
    assert (first["maxRetries"], second["waiting"]) == (0, "WAITING_BLOCKED")


@pytest.mark.parametrize(
    ("text", "status", "said"),
    [
        ('[{"type": "a"}, {"type": "b", "in": "soon"}]', 2, "entry 2: in: 'soon' is not a duration"),
        ('[{"type": "a"}, {"type": "b", "in": 5}]', 2, "entry 2: in: must be a duration"),
        ('[{"type": "a"}, {"queue": "q"}]', 2, "entry 2: it names no task"),
        ('[{"type": "a", "qeue": "q"}]', 2, "entry 1: unknown key 'qeue'"),
        ('[{"type": "a", "task": "b"}]', 2, "type and task say the same thing"),
        ('[{"type": "a"},\n{"type" "b"}]', 2, "line 2"),
        ('{"type": "a"}\n{"type": "b"}', 2, "use enqueue-many"),
        ("[" * 100_000, 2, "nested too deeply"),
        ('[{"type": "a"}]'.encode("utf-16"), 2, "not UTF-8"),
        ("\ufeff\n", 2, "is empty"),
        ("[]", 2, "1 to 1000 jobs"),
        (json.dumps([{"type": "a"}] * 1001), 2, "more than the 1,000"),
        ('[{"type": "a", "unique_key": "k"}, {"type": "b", "unique_key": "k"}]', 1, "entry 2"),
    ],
    ids=range(13),
)
def test_one_bad_entry_stops_the_whole_transaction(queue, write, text, status, said):
    assert said in run("enqueue-tx --file", write(text), status=status).stderr
    assert queue.stats().pending == 0


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n \n// a comment\n"])
def test_many_lines_are_enqueued_in_order(queue, write, newline, monkeypatch):
    monkeypatch.setattr("flexiq_redis.cli.commands.entries._BLOCK_BYTES", 7)
    text = "\ufeff" + newline.join(f'{{"args": ["é\u2028{n}"]}}' for n in range(20))
    done = run("enqueue-many --task t --queue q --file", write(text))
    assert (done.stdout, "no running worker can take 20 jobs" in done.stderr) == ("enqueued 20 jobs\n", True)
    assert [claim.args for claim in queue.consumer.claim("q", count=30)] == [[f"é\u2028{n}"] for n in range(20)]


@pytest.mark.parametrize("bad", [b"{oops", b'{"task": "t", "priority": 5000}', b'{"task": "caf\xe9"}', b"[1]"])
def test_a_file_is_checked_whole_before_anything_is_written(queue, write, bad):
    said = run("enqueue-many --file", write(lines(1200).encode() + bad), status=2).stderr
    assert "line 1201: " in said and "nothing was enqueued" in said
    assert queue.stats().pending == 0


def test_a_refusal_says_exactly_what_was_enqueued(queue, write):
    queue.quota.set(Quota(max_pending=1100))
    done = run("enqueue-many --json --file", write(lines(2500)), status=1)
    assert "line 1101: " in done.stderr and "enqueued 1,100 jobs: those up to line 1100\n" in done.stderr
    assert json.loads(done.stdout)["enqueued"] == str(queue.stats().pending) == "1100"


def test_refused_lines_among_accepted_ones_are_named(queue, write):
    queue.overrides.set_queue("default", QueueSettings(max_pending_per_key=1))
    said = run("enqueue-many --file", write(lines(3, concurrency_key="a") + lines(1)), status=1).stderr
    assert "enqueued 2 jobs: those up to line 4, except lines 2-3" in said


def test_a_server_that_was_never_reached_has_nothing(write):
    said = run("enqueue-many --url unix:///no/such/socket --file", write(lines(3)), status=1).stderr
    assert said.endswith("(REDIS_UNAVAILABLE)\n  nothing was enqueued\n")


def test_a_file_with_ids_can_be_sent_again(write):
    path = write(lines(1, id="a") + lines(1, id="b"))
    run("enqueue-many --file", path)
    assert run("enqueue-many --file", path).stdout == "enqueued 0 jobs; 2 were there already\n"


@pytest.mark.parametrize("ending", ["bad line", "interrupt"])
def test_a_pipe_is_enqueued_as_it_comes_and_says_where_it_stopped(queue, tmp_path, ending):
    with Running(tmp_path, "enqueue-many --file -", stdin=subprocess.PIPE, bufsize=0) as running:
        running.process.stdin.write(lines(2).encode())
        wait_for(lambda: queue.stats().pending == 2)
        if ending == "interrupt":
            assert running.stop(signal.SIGINT) == 130
        else:
            running.process.stdin.write(b"oops\n" + lines(1).encode())
            assert running.wait() == 2
        running.process.stdin.close()
        assert "enqueued 2 jobs: those up to line 2" in running.stderr and "Traceback" not in running.stderr
    assert queue.stats().pending == 2


def test_a_terminal_gets_a_progress_bar(tmp_path, write):
    ours, theirs = pty.openpty()
    with Running(tmp_path, f"enqueue-many --file {write(lines(10))}", stderr=theirs) as running:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", 0) as terminal, suppress(OSError):
            while data := terminal.read(4096):
                shown += data
        assert running.wait() == 0
        assert b"100%" in shown and running.stdout == "enqueued 10 jobs\n"
