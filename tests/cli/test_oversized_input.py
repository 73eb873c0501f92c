"""Input that is too large is refused with a message, and before it is parsed."""

import json
import resource
import sys
from random import Random

import pytest

from flexiq_redis.api.entry_count import EntryCount
from flexiq_redis.client.settings import config_path
from tests.support.commands import Running, run
from tests.support.serving import Served


def test_entries_are_counted_exactly_wherever_the_text_is_cut():
    random = Random(1)
    for _ in range(300):
        words = ["".join(random.choices('"\\,[]{}né\n', k=random.randrange(6))) for _ in range(random.randint(2, 6))]
        entries = [random.choice([word, [word, 1], {word: [word, {}], "a": None}]) for word in words]
        text, size = json.dumps({"jobs": entries}, ensure_ascii=False).encode(), random.randint(1, 9)
        pieces = [text[at : at + size] for at in range(0, len(text), size)]
        for most in (len(entries) - 1, len(entries)):
            assert any(map(EntryCount(most, depth=2).exceeded_by, pieces)) == (len(entries) > most)


@pytest.mark.parametrize(("path", "most"), [("/v1/jobs:batch", 10_000), ("/v1/jobs:transaction", 1000)])
def test_a_batch_with_too_many_jobs_is_refused_before_its_end_arrives(queue, path, most):
    with Served(queue) as served:
        token, start = served.token(), '{"jobs": [' + '{"taskName": "a", "args": [1, 2]},' * most
        refused = served.post(path, token, start, headers={"Content-Length": "30000000"})
        assert refused.status == 400 and f"may hold {most:,} jobs" in refused.text
        assert served.post(path, token, start[:-1] + "]}").status == 200
    assert queue.stats().pending == most


def test_other_requests_have_limits_too(queue):
    with Served(queue) as served:
        token = served.token()
        assert served.post("/v1/jobs:cancel", token, headers={"Content-Length": "3000000"}).status == 413
        assert "10,000 entries" in served.post("/v1/jobs", token, {"taskName": "a", "dependsOn": [0] * 10_001}).text
        assert served.post("/v1/jobs", token, {"taskName": "a", "args": [0] * 1_000_000}).status == 200


@pytest.mark.parametrize(
    "line",
    [
        "enqueue-tx --file /dev/zero",
        "enqueue-many --file /dev/zero",
        "enqueue a --payload @/dev/zero",
        "workflows create --file /dev/zero",
        "webhooks add hook http://127.0.0.1:1 --queue a --secret-file /dev/zero",
    ],
)
def test_an_endless_file_is_refused(queue, line):
    said = run(line, status=2).stderr
    assert "above the limit" in said or "longer than" in said


def test_an_oversized_config_file_is_refused(monkeypatch):
    monkeypatch.delenv("FLEXIQ_REDIS_URL", raising=False)
    config_path().parent.mkdir(parents=True)
    config_path().symlink_to("/dev/zero")
    assert "above the limit" in run("config export", status=2).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize(("item", "count"), [("x", 50_000_000), (" ", 50_000_000), ([[]], 10_000_000)])
def test_under_a_memory_cap_a_huge_payload_gets_a_message(queue, tmp_path, item, count):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (500 << 20, 500 << 20))

    (tmp_path / "huge.json").write_text(json.dumps([item * count]))
    with Running(tmp_path, "enqueue a --payload @huge.json", preexec_fn=cap) as process:
        assert process.wait() == 2 and "PAYLOAD_TOO_LARGE" in process.stderr
    (tmp_path / "huge.json").unlink()
