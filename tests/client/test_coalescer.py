import asyncio
from itertools import islice

import pytest

from flexiq_redis import InvalidRequest, Queue, RedisUnavailable
from flexiq_redis.client.coalescer import Coalescer
from tests.support.proxy import Proxy


class Requests:
    """Each request stays in flight until the test answers it."""

    def __init__(self):
        self.sent = asyncio.Queue()
        self._coalescer = Coalescer(lambda items: list(islice(items, 3)), self._send)

    async def _send(self, items):
        self.sent.put_nowait((list(items), answer := asyncio.get_running_loop().create_future()))
        await answer
        return [item.upper() for item in items]

    def submit(self, items, group=None):
        async def one(item):
            return await self._coalescer.submit(item, group)

        return [asyncio.create_task(one(item)) for item in items]

    async def answer(self, error=None):
        items, answer = await self.sent.get()
        answer.set_exception(error) if error else answer.set_result(None)
        return "".join(items)


def test_what_comes_during_a_request_goes_together_in_order():
    async def scenario():
        requests = Requests()
        callers = requests.submit("a")
        _, first = await requests.sent.get()
        callers += requests.submit("bcde") + requests.submit("xy", "other")
        assert await requests.answer() == "xy"
        first.set_result(None)
        assert [await requests.answer() for _ in range(2)] == ["bcd", "e"]
        assert "".join(await asyncio.gather(*callers)) == "ABCDEXY"

    asyncio.run(scenario())


@pytest.mark.parametrize("turns", [1, 2])
def test_cancelling_the_first_caller_leaves_the_others_served(turns):
    async def scenario():
        requests = Requests()
        first, *others = requests.submit("abc")
        for _ in range(turns):
            await asyncio.sleep(0)
        first.cancel()
        assert (await requests.answer()).endswith("bc")
        assert await asyncio.gather(*others) == ["B", "C"]

    asyncio.run(scenario())


@pytest.mark.parametrize("first", ["a", "abc"])
@pytest.mark.parametrize("error", [InvalidRequest("no"), RedisUnavailable("away")])
def test_only_an_outage_fails_those_behind(first, error):
    async def scenario():
        requests = Requests()
        failing = requests.submit(first)
        _, answer = await requests.sent.get()
        behind = requests.submit("z")
        answer.set_exception(error)
        assert await asyncio.gather(*failing, return_exceptions=True) == [error] * len(first)
        outage = isinstance(error, RedisUnavailable)
        assert outage or await requests.answer() == "z"
        assert await asyncio.gather(*behind, return_exceptions=True) == [error if outage else "Z"]

    asyncio.run(scenario())


def test_enqueueing_in_a_loop_lets_other_coroutines_run(queue):
    async def scenario():
        for n in range(200):
            asyncio.get_running_loop().call_soon((turn := asyncio.Event()).set)
            await queue.aenqueue("a", [n])
            assert turn.is_set()

    asyncio.run(scenario())
    assert queue.stats().pending == 200


@pytest.mark.own_server
def test_a_lone_enqueue_outlives_a_lost_reply_and_flushed_scripts(queue, server):
    async def scenario(client):
        await client.aenqueue("a", ["connects"])
        proxy.drop_reply(b"unanswered")
        await client.aenqueue("a", ["unanswered"])
        server.client().script_flush()
        await client.aenqueue("a", ["reloads"])

    with Proxy(server.port) as proxy, Queue(proxy.url) as client:
        asyncio.run(scenario(client))
    assert (proxy.dropped, queue.stats().pending) == (1, 3)
