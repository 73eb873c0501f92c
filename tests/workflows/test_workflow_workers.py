"""Runs served by real workers, through crashes."""

import json
import time
from pathlib import Path

import pytest

from flexiq_redis import Queue, RunFailed
from tests.support.waiting import wait_for
from tests.support.workers import note, pass_gate

EXAMPLE = Path(__file__).parents[2] / "examples/order"
app = Queue()


@app.task(name="add")
def add(step, total):
    note(step)
    pass_gate(step)
    return total + step


@app.task(name="hang", timeout=0.1, max_retries=0)
def hang():
    while True:
        time.sleep(0.01)


CHAIN = """
kind: Workflow
name: chain
version: 1
start: {run: "@actions/add", input_mapping: [a, $.input], transitions: {success: hold}}
steps:
  hold: {wait_for_signal: {type: go}, transitions: {success: nested}}
  nested: {run: "@workflow/inner", input_mapping: $.steps.start.output, transitions: {success: c}}
  c: {run: "@actions/add", input_mapping: [c, $.steps.nested.output], transitions: {success: flo.Completed}}
"""
INNER = """
kind: Workflow
name: inner
version: 1
start: {run: "@actions/add", input_mapping: [b, $.input], transitions: {success: flo.Completed}}
"""


def start_chain(queue):
    queue.workflows.create(CHAIN)
    queue.workflows.create(INNER)
    return queue.workflows.start("chain", ">")


def listed(queue, workflow):
    """A listing advances nothing, so what it shows is the workers' doing."""
    return queue.workflows.list(workflow=workflow).items[0]


@pytest.mark.own_server("--appendfsync", "always")
def test_a_run_ends_once_though_workers_and_redis_are_killed_at_every_step(queue, server, start_worker, journal):
    def crash(worker):
        worker.kill()
        server.kill()
        server.start()
        return start_worker(lease=1, concurrency=1)

    run, worker = start_chain(queue), start_worker(lease=1, concurrency=1)
    for step in "abc":
        journal.wait(step)
        worker = crash(worker)
        journal.wait(step, count=2)
        journal.open_gate(step)
        if step == "a":
            wait_for(lambda: listed(queue, "chain").status == "waiting")
            worker = crash(worker)
            run.signal("go")
    wait_for(lambda: listed(queue, "chain").status.ended)
    crash(worker)
    assert run.result() == ">abc"
    history = [(event.type, event.step) for event in run.info().history]
    assert len(history) == len(set(history)) == 11
    assert (queue.stats().completed, len(queue.workflows.list().items)) == (3, 2)


@pytest.mark.own_server("--appendfsync", "always")
def test_a_crash_between_a_steps_end_and_the_next_loses_nothing(queue, server, start_worker, journal, monkeypatch):
    run = start_chain(queue)
    with monkeypatch.context() as patch:
        patch.setattr("flexiq_redis.store.claims._follow_up", lambda *_: iter(()))
        run.signal("go")
        queue.consumer.claim()[0].ack(">a")
    server.kill()
    server.start()
    assert listed(queue, "chain").step == "start"
    for step in "bc":
        journal.open_gate(step)
    start_worker()
    wait_for(lambda: listed(queue, "chain").status.ended)
    assert run.result() == ">abc"


def test_many_runs_on_several_workers_take_each_step_once(queue, start_worker, journal):
    for step in "abc":
        journal.open_gate(step)
    start_worker(), start_worker()
    runs = [start_chain(queue) for _ in range(40)]
    for run in runs:
        run.signal("go")
    assert {run.result(60) for run in runs} == {">abc"}
    assert [len(journal.read(step)) for step in "abc"] == [40, 40, 40]


def test_a_command_worker_advances_runs_and_their_timeouts(queue, start_worker):
    queue.workflows.create(CHAIN.replace("{type: go}", "{type: go, timeout_ms: 200, on_timeout: nested}"))
    queue.workflows.create(INNER)
    run = queue.workflows.start("chain", ">")
    start_worker(command="cat")
    wait_for(lambda: listed(queue, "chain").status.ended)
    assert run.result() == ["c", ["b", ["a", ">"]]]


def test_a_burst_worker_sees_a_run_through(queue, start_worker, journal):
    start_chain(queue).signal("go")
    for step in "abc":
        journal.open_gate(step)
    assert start_worker(burst=True).wait() == 0
    assert listed(queue, "chain").status == "completed"


def test_a_step_that_runs_too_long_has_timed_out(queue, start_worker):
    step = {"run": "@actions/hang", "transitions": {"success": "flo.Completed"}}
    queue.workflows.create(json.dumps({"kind": "Workflow", "name": "slow", "version": 1, "start": step}))
    start_worker()
    with pytest.raises(RunFailed, match="is timed_out: JobTimeout"):
        queue.workflows.start("slow").result(30)


def test_the_order_example_ships_refunds_and_declines(queue, start_worker):
    start_worker(app=f"{EXAMPLE}/shop.py:queue")
    queue.workflows.create(EXAMPLE / "order.yaml")
    shipped, refunded, declined = (
        queue.workflows.start("order", {"order_id": n, "amount": amount}) for n, amount in enumerate([5, 5, 5000])
    )
    shipped.signal("approval", {"outcome": "approved", "by": "ada"})
    refunded.signal("approval", {"outcome": "rejected"})
    assert shipped.result(30) == {"parcel": "parcel-0"}
    assert (refunded.join(30).terminal, json.loads(refunded.info().output)) == ("Refunded", {"refunded": "ch-1"})
    assert declined.join(30).terminal == "Declined"
    (worker,) = wait_for(queue.workers.list)
    assert {action.name: action.workers for action in queue.actions.list()} == dict.fromkeys(
        ["charge", "refund", "ship"], (worker.id,)
    )
