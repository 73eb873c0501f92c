import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import pytest

from flexiq_redis import Event, InvalidRequest, Notice, Queue, Retention
from flexiq_redis.transport.inbox import TAILS
from tests.support import tasks
from tests.support.waiting import wait_for


def story(events, count):
    with closing(events):
        return [(event.type, event.status, event.attempt) for event in islice(events, count)]


RETRIED = [
    ("enqueued", "pending", 0),
    ("started", "running", 0),
    ("retrying", "failed", 1),
    ("ready", "pending", 1),
    ("started", "running", 1),
    ("completed", "complete", 1),
]


def test_a_tail_hears_producers_and_workers_of_its_queues_alone(queue, start_worker):
    everything, own, endings = queue.events(), queue.events(["default"]), queue.events(types=["completed"])
    start_worker()
    tasks.mail.delay().result(30)
    tasks.flaky.delay(1)
    assert story(own, 6) == RETRIED
    assert story(everything, 9)[3:] == RETRIED
    assert story(endings, 2) == [("completed", "complete", 0), ("completed", "complete", 1)]
    with pytest.raises(InvalidRequest, match="unknown event type 'done'"):
        queue.events(types=["done"])


def test_a_tail_that_has_read_everything_is_rung_once(queue, server, namespace):
    client, prefix = server.client(namespace), queue.core.transport.keys.prefix
    with closing(queue.events()) as events, ThreadPoolExecutor() as pool:
        first = pool.submit(next, events)
        wait_for(lambda: queue.core.inbox.live and client.hexists(prefix + "meta", "listeners"))
        with queue.core.inbox.mailbox([TAILS]) as mailbox:
            jobs = [tasks.noop.delay()]
            assert first.result(30).job_id == jobs[0].id
            wait_for(lambda: mailbox.letters)
            jobs += [tasks.noop.delay() for _ in range(50)]
            assert not client.hexists(prefix + "meta", "listeners")
        assert [event.job_id for event in islice(events, 50)] == [job.id for job in jobs[1:]]


def test_an_async_tail_hears_events_live_and_can_resume(queue):
    async def listen():
        events = queue.aevents(notices=True)
        assert (await anext(events)).kind == "following"
        first = await tasks.echo.adelay()
        async for heard in events:
            if isinstance(heard, Event):
                await events.aclose()
                assert heard.job_id == first.id
                return heard.position

    position = asyncio.run(listen())
    second = tasks.echo.delay()
    with closing(queue.events(after=position)) as events:
        assert next(events).job_id == second.id


def test_following_jobs_ends_when_they_do(queue, start_worker):
    done, job = tasks.echo.delay(), tasks.flaky.delay(1)
    done.cancel()
    events = queue.follow(done, "nobody", job)
    first, missing, pending = islice(events, 3)
    assert (first.status, missing.kind, pending.type, pending.status) == (
        "cancelled",
        "not_found",
        "snapshot",
        "pending",
    )
    start_worker()
    assert story(events, 99) == RETRIED[1:]


def test_a_tail_that_falls_behind_misses_nothing(queue):
    with closing(queue.events()) as events:
        jobs = [tasks.echo.delay()]
        heard = [next(events)]
        jobs += queue.enqueue_many("echo", [()] * 20_000)
        heard += islice(events, 20_000)
    assert [event.job_id for event in heard] == [job.id for job in jobs]


@pytest.mark.own_server
def test_a_tail_says_that_it_lost_redis_and_resumes(queue, server):
    with Queue(server.url, timeout=3) as brief, closing(brief.events(notices=True)) as events:
        news = (item for item in events if isinstance(item, Event) or item.kind != "idle")
        assert next(news).kind == "following"
        job = tasks.echo.delay()
        server.freeze()
        try:
            assert next(news).kind == "lost"
        finally:
            server.thaw()
        assert next(item.kind for item in news if item.kind != "lost") == "following"
        assert next(news).job_id == job.id


def test_a_gap_that_cannot_be_filled_is_reported(queue):
    queue.retention.set(Retention(budget=100_000))
    with closing(queue.events()) as events:
        queue.enqueue_many("echo", [()] * 10_000)
        gap = next(events)
        assert isinstance(gap, Notice)
        assert (gap.kind, gap.message) == ("gap", "missed transitions while disconnected; following from now")
        job = tasks.echo.delay()
        assert next(events).job_id == job.id


@pytest.mark.own_server
def test_a_waiter_that_missed_its_wake_up_still_gets_the_result(queue, server, proxy):
    job = tasks.echo.delay()
    with Queue(proxy.url, timeout=3) as far, ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(far.job(job.id).result, 60)
        client = server.client()
        wait_for(lambda: waiting.done() or (client.pubsub_shardchannels() and client.keys("*watchers*")))
        proxy.blackhole()
        queue.consumer.claim()[0].ack(7)
        assert waiting.result() == 7


@pytest.mark.own_server
def test_many_waiters_share_one_subscription(queue, server, start_worker):
    async def crowd():
        jobs = await queue.aenqueue_many(tasks.echo, [(n,) for n in range(500)], delay=0.5)
        return await asyncio.gather(*(job.aresult(60) for job in jobs))

    start_worker()
    assert asyncio.run(crowd()) == list(range(500))
    assert server.client().info("stats")["total_connections_received"] < 60


@pytest.mark.own_server
def test_databases_do_not_hear_each_other(queue, server):
    with Queue(server.url.removesuffix("0") + "1") as other, closing(queue.events()) as events:
        tasks.echo.delay()
        next(events)
        other.enqueue_many("stranger", [()] * 50)
        job = tasks.echo.delay()
        assert next(events).job_id == job.id


@pytest.mark.own_server
def test_a_tail_carries_on_after_the_namespace_is_emptied(queue, server):
    with closing(queue.events()) as events:
        queue.enqueue_many("echo", [()] * 500)
        assert len(list(islice(events, 500))) == 500
        server.client().flushdb()
        tasks.echo.delay()
        assert next(events).kind == "gap"
        job = tasks.echo.delay()
        assert job.id in (event.job_id for event in events)
