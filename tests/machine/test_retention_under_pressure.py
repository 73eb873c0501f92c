"""Random work against a small budget and a Redis that is sometimes full. The keys must agree after every step."""

import os
from contextlib import suppress
from random import Random

import pytest

from flexiq_redis import JobCancelled, JobFailed, JobNotFound, JobSpec, Quota, RedisFull, ResultTimeout, Retention
from tests.support import clock
from tests.support.invariants import check_invariants

SIZES = (0, 0, 200, 3000, 70_000)


@pytest.mark.own_server
@pytest.mark.parametrize("number", range(int(os.environ.get("FLEXIQ_TEST_EXAMPLES", 3))))
def test_trimming_never_leaves_the_keys_at_odds(number, server, namespace, queue, monkeypatch):
    random, client, now, jobs = Random(number), server.client(), clock.START, []
    clock.take_over(monkeypatch)
    clock.set_time(client, namespace, now)
    queue.retention.set(Retention(budget=200_000))

    def text():
        return "x" * random.choice(SIZES)

    def enqueue():
        options = [{}, {}, {"notes": "n"}, {"result_ttl": 20}, {"queue": "b"}, {"max_retries": 0}]
        specs = [
            JobSpec([text()], options=random.choice([*options, {"job_id": f"id{random.randrange(200)}"}]))
            for _ in range(random.choice((1, 5, 30)))
        ]
        jobs.extend(queue.enqueue_many("work", specs))

    def chain():
        jobs.extend((queue.signature("work") | queue.signature("work", queue="b")).delay().jobs)

    def work():
        receipts = [claim.receipt for claim in queue.consumer.claim(["default", "b"], count=random.choice((3, 40)))]
        if receipts and random.random() < 0.2:
            queue.consumer.nack(*receipts, error="no", delay=0)
        elif receipts:
            queue.consumer.ack(*receipts, result=text() or None)

    def wait():
        for job in jobs[-3:]:
            with suppress(ResultTimeout, JobNotFound, JobFailed, JobCancelled):
                job.result(0)

    def operate():
        random.choice((queue.jobs.delete, queue.jobs.cancel))(*random.sample(jobs[-60:], min(5, len(jobs))))

    def configure():
        queue.retention.set(Retention(budget=random.choice((50_000, 2_000_000)), ttl=random.choice((30, 3600))))
        queue.quota.set(Quota(max_archived_rows=random.choice((None, 25))))

    def fill_or_free():
        client.config_set("maxmemory", random.choice((0, 0, "1mb")))

    enqueue()
    for _ in range(120):
        with suppress(RedisFull):
            random.choice([enqueue, enqueue, chain, work, work, work, wait, operate, configure, fill_or_free])()
        check_invariants(client, namespace)
        if random.random() < 0.3 and client.info("memory")["maxmemory"] == 0:
            clock.set_time(client, namespace, now := now + random.choice((1, 10, 70)))
    client.config_set("maxmemory", 0)
    queue.consumer.reap()
    stored = check_invariants(client, namespace).values()
    counted = [
        job for job in stored if job.state in ("complete", "cancelled") and not {"pins", "promised"} & set(job.x)
    ]
    assert sum(job.size + 400 for job in counted) <= (queue.retention.get().budget or 200_000)
