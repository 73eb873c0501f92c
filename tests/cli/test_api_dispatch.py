"""What every door gets from the dispatcher, with no door in the way."""

from dataclasses import replace

import pytest

from flexiq_redis import DuplicateJob, JobNotFound
from flexiq_redis.api.answers import Job
from flexiq_redis.api.dispatch import Dispatcher
from flexiq_redis.api.enqueue import NewJob
from flexiq_redis.api.idempotency import Idempotency
from flexiq_redis.api.message import Message, fields_of
from flexiq_redis.api.registry import find
from flexiq_redis.api.schedules import NewSchedule
from flexiq_redis.cli import main
from flexiq_redis.features.schedules.values import TickOptions
from flexiq_redis.model.options import JobOptions
from flexiq_redis.model.tokens import ReadOnly, ScopeDenied
from flexiq_redis.store.audit import actor


def ask(queue, operation, token, idempotency=None, /, *, read_only=False, **given):
    plan = Dispatcher(queue, read_only=read_only).dispatch(operation, operation.parse(given), token, idempotency)
    return queue.core.transport.run(plan)


def mint(queue, *scopes):
    return queue.tokens.create("robot", scopes).token


def test_a_caller_is_held_to_its_scopes_and_to_read_only(queue):
    with pytest.raises(ScopeDenied):
        ask(queue, find("queues.pause"), mint(queue, "read"), queue="a")
    with pytest.raises(ReadOnly):
        ask(queue, find("queues.pause"), mint(queue, "admin"), read_only=True, queue="a")
    assert not queue.stats("a").paused


def test_a_write_is_recorded_as_the_token_s_and_nothing_after_it_is(queue):
    token = mint(queue, "admin")
    ask(queue, find("queues.pause"), token, queue="a")
    assert actor.get() is None
    ask(queue, find("queues.resume"), None, queue="a")
    assert [entry.token_id for entry in queue.audit.list(target="queue:a").items] == [None, token.id]


def test_a_request_with_the_same_key_is_carried_out_once(queue):
    token, key = mint(queue, "produce"), Idempotency(b"key", b"body")
    first, again = (ask(queue, find("enqueue.one"), token, key, taskName="a") for _ in range(2))
    assert first.job.id == again.job.id and not again.deduplicated
    assert ask(queue, find("enqueue.one"), mint(queue, "produce"), key, taskName="a").job.id != first.job.id
    assert queue.stats().pending == 2


def test_a_job_is_screened_wherever_an_answer_holds_it(queue):
    class Deep(Message):
        by_name: dict[str, list[Job]]

    def leaky(queue, params):
        yield from ()
        return Deep(by_name={"a": [Job(id="x", namespace="n", queue="theirs", task_name="t")]})

    with pytest.raises(JobNotFound):
        ask(queue, replace(find("jobs.list"), handler=leaky), mint(queue, "read:queue=mine"), queue="mine")


def test_a_key_s_holder_is_hidden_whatever_the_refusal_says(queue):
    def refusing(queue, params):
        raise DuplicateJob("in quite other words, secret-id has it")

    with pytest.raises(DuplicateJob) as refusal:
        ask(queue, replace(find("enqueue.one"), handler=refusing), mint(queue, "produce:task=a"), taskName="a")
    assert "secret-id" not in str(refusal.value)


def test_every_job_option_is_a_parameter_and_a_flag():
    for options, params in ((JobOptions, NewJob), (TickOptions, NewSchedule)):
        assert [name for name in options.__annotations__ if not hasattr(params, name)] == []
    flags = {param.name for param in main.get_command(None, "enqueue").params}
    assert {field.name for field in fields_of(NewJob)} - flags == {"kwargs", "unique_for"}  # --kw and --unique
