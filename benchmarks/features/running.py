"""Jobs and flows that a worker runs, timed until the caller has their results."""

import json

from benchmarks.features.enqueueing import MEBIBYTE
from benchmarks.features.kit import WAIT, Kit, Ways, feature, one_by_one
from flexiq_redis import Flow, chain, chord, group


def _round_trips(kit: Kit, count: int, task: str, value: object) -> Ways:
    def over_http(value: object) -> None:
        job = kit.http("POST", "/v1/jobs", taskName=task, args=[value])["job"]
        kit.http("GET", f"/v1/jobs/{job['id']}?wait=20s&result=true")

    before = kit.queue.stats().completed
    return one_by_one(
        [value] * count,
        python=lambda value: kit.queue.enqueue(task, [value]).result(timeout=WAIT),
        cli=lambda value: kit.cli("enqueue", task, "--payload", "-", "--wait", stdin=json.dumps([value])),
        http=over_http,
        done=lambda: kit.queue.stats().completed == before + count,
    )


def _finish(flow: Flow) -> object:
    return flow.delay().result(timeout=WAIT)


@feature("enqueue and wait for the result", 200, needs_worker=True)
def round_trip(kit: Kit, count: int) -> Ways:
    return _round_trips(kit, count, "step", 1)


@feature("enqueue 1 MiB and wait to get it back", 10, needs_worker=True)
def round_trip_large(kit: Kit, count: int) -> Ways:
    return _round_trips(kit, count, "mirror", MEBIBYTE)


@feature("read a finished job's result", 300, needs_worker=True)
def results(kit: Kit, count: int) -> Ways:
    jobs = kit.jobs(count, "step")
    for job in reversed(jobs):
        job.join(timeout=WAIT)
    return one_by_one(
        (job.id for job in jobs),
        python=lambda job: kit.queue.get_job(job).result(),
        cli=lambda job: kit.cli("jobs", "get", job, "--result"),
        http=lambda job: kit.http("GET", f"/v1/jobs/{job}?result=true"),
    )


@feature("run an isolated job, once its processes have started", 1000, needs_worker=True)
def isolated(kit: Kit, count: int) -> Ways:
    def run() -> None:
        _finish(group(kit.queue.signature("isolated", [n]) for n in range(count)))

    run()
    return Ways(python=run)


@feature("report progress from a task", 1000, needs_worker=True)
def progress(kit: Kit, count: int) -> Ways:
    return Ways(python=lambda: kit.queue.enqueue("report", [count]).result(timeout=WAIT))


@feature("a chain, for each step", 1000, needs_worker=True)
def chains(kit: Kit, count: int) -> Ways:
    return Ways(python=lambda: _finish(chain(*(kit.queue.signature("step") for _ in range(count)))))


@feature("a group, for each member", 10_000, needs_worker=True)
def groups(kit: Kit, count: int) -> Ways:
    return Ways(python=lambda: _finish(group(kit.queue.signature("step", [n]) for n in range(count))))


@feature("a chord, for each member", 10_000, needs_worker=True)
def chords(kit: Kit, count: int) -> Ways:
    members = (kit.queue.signature("step", [n]) for n in range(count))
    return Ways(python=lambda: _finish(chord(members, kit.queue.signature("total"))))


@feature("batches of 100, for each member", 10_000, needs_worker=True)
def batches(kit: Kit, count: int) -> Ways:
    return Ways(python=lambda: kit.jobs(count, "gathered", batch_key="key")[-1].result(timeout=WAIT))
