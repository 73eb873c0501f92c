"""Running jobs without a Python worker."""

import json

from benchmarks.features.kit import Kit, Ways, feature, one_by_one


def _claim_and_ack(kit: Kit, count: int, at_once: int) -> Ways:
    def in_python(_: object) -> None:
        claims = kit.queue.consumer.claim(count=at_once)
        kit.queue.consumer.ack(*(claim.receipt for claim in claims))

    def in_shell(_: object) -> None:
        lines = kit.cli("claim", "--count", at_once, "--jsonl").splitlines()
        kit.cli("ack", *(json.loads(line)["receipt"] for line in lines))

    def over_http(_: object) -> None:
        claims = kit.http("POST", "/v1/claims", queues=["default"], count=at_once, worker="bench")["jobs"]
        kit.http("POST", "/v1/claims:ack", receipts=[claim["receipt"] for claim in claims])

    kit.jobs(count)
    return one_by_one(
        range(count // at_once),
        python=in_python,
        cli=in_shell,
        http=over_http,
        done=lambda: kit.queue.stats().completed == count,
    )


@feature("claim and ack, one at a time", 200)
def claim(kit: Kit, count: int) -> Ways:
    return _claim_and_ack(kit, count, 1)


@feature("claim and ack, all at once", 500)
def claim_many(kit: Kit, count: int) -> Ways:
    return _claim_and_ack(kit, count, count)


@feature("run a command for each job, with `worker --exec`", 200)
def exec_worker(kit: Kit, count: int) -> Ways:
    kit.jobs(count)
    return Ways(
        cli=lambda: kit.cli("worker", "--queues", "default", "--burst", "--exec", "true"),
        done=lambda: kit.queue.stats().completed == count,
    )
