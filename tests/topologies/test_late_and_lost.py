"""What a failover can do to messages, done on purpose, as a real one does it only now and then.

A cluster sends messages to a replica apart from the writes, so a new primary may deliver the old one's
late, and even those whose writes it never got.
"""

from contextlib import closing, contextmanager
from itertools import islice

import pytest

from flexiq_redis import Event
from tests.support.waiting import wait_for
from tests.topologies.site import app, echo  # noqa: F401

pytestmark = pytest.mark.own_server


@contextmanager
def overheard(server, channel):
    """Gives a list, which after the block holds the messages that the block put on the channel."""
    with closing(server.client().pubsub()) as listener:
        listener.ssubscribe(channel)
        assert listener.get_message(timeout=30)["type"] == "ssubscribe"
        yield (messages := [])
        listener.ping()
        while (heard := listener.get_message(timeout=30))["type"] != "pong":
            messages.append(heard["data"])


@contextmanager
def writes_lost(server):
    client = server.client()
    before = {key: client.dump(key) for key in client.scan_iter() if client.pttl(key) == -1}
    yield
    undo = client.pipeline().flushdb()
    for key, value in before.items():
        undo.restore(key, 0, value)
    undo.execute()


def story(events, count):
    return [item.job_id if isinstance(item, Event) else item.kind for item in islice(events, count)]


@pytest.fixture(params=[None, ["default"]], ids=["every queue", "one queue"])
def queues(request):
    return request.param


@pytest.fixture
def events(queue, queues):
    """A tail that is live: it has nothing left to catch up on."""
    with closing(queue.events(queues)) as found:
        for _ in range(2):
            job = echo.delay(0)
            assert story(found, 1) == [job.id]
        yield found


@pytest.mark.parametrize("reconnects", [False, True])
def test_a_tail_reports_lost_writes_even_if_as_many_have_taken_their_place(server, events, reconnects):
    with writes_lost(server):
        lost = echo.delay(0)
        assert story(events, 1) == [lost.id]
    if reconnects:
        server.client().client_kill_filter(_type="normal")
    echo.delay(0)
    if reconnects:
        echo.delay(0)
    assert story(events, 1) == ["gap"]
    job = echo.delay(0)
    assert job.id in (event.job_id for event in events)


def test_a_late_copy_of_a_handed_over_job_does_not_run_it_again(queue, server, start_worker, journal):
    client = server.client()

    def doors():
        return client.pubsub_shardchannels("*:jobs:*")

    def hand_over():
        channel = wait_for(doors)[0]
        with overheard(server, channel) as messages:
            job = echo.delay(0)
        job.result(30)
        return messages and (job, channel, messages[0])

    worker = start_worker(app="tests.topologies.site:app")
    job, channel, message = wait_for(hand_over)
    client.client_kill_filter(_type="pubsub")
    wait_for(doors)
    client.spublish(channel, message)
    wait_for(hand_over)
    worker.stop()
    assert len(journal.read("echo", job)) == 1
