"""The fault tests are only as good as the faults that the proxy causes."""

import pytest
import redis

from tests.support.proxy import Proxy
from tests.support.servers import RedisServer


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        yield proxy


def test_a_dropped_reply_follows_a_request_that_ran(server, proxy):
    client = server.client(port=proxy.port)
    fired = proxy.drop_reply(b"counter")
    assert client.ping()
    with pytest.raises(redis.exceptions.NoScriptError):
        client.evalsha("0" * 40, 1, "counter")
    assert not fired.is_set()
    with pytest.raises(redis.ConnectionError):
        client.incr("counter")
    assert fired.is_set()
    assert client.incr("counter") == 2
    assert proxy.dropped == 1


def test_a_cut_closes_open_connections(server, proxy):
    connection = server.client(port=proxy.port).connection_pool.get_connection()
    connection.send_command("PING")
    connection.read_response()
    connection.send_command("BLPOP", "nothing", 0)
    proxy.cut()
    with pytest.raises(redis.ConnectionError):
        connection.read_response()


def test_a_blackhole_swallows_only_open_connections(server, proxy):
    connection = server.client(port=proxy.port).connection_pool.get_connection()
    connection.send_command("PING")
    connection.read_response()
    proxy.blackhole()
    connection.send_command("INCR", "counter")
    assert not connection.can_read(timeout=0.1)
    assert server.client(port=proxy.port).incr("counter") == 1
