"""Callers that stall, and those that speak HTTP in an unusual way."""

import json
import select
import socket
from http.client import HTTPResponse

import pytest

from flexiq_redis.server.http import connection
from tests.support.serving import read_event
from tests.support.waiting import wait_for

BODY = b'{"taskName": "a", "args": [1]}'
UPGRADE = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABkAAQAoAAAAAIAAAAA\r\n"


@pytest.fixture
def clock(monkeypatch):
    """The time as connections see it, in STALL_SECONDS. It moves only when a test moves it."""
    now = [0]
    monkeypatch.setattr(connection, "monotonic", lambda: now[0] * connection.STALL_SECONDS)
    return now


def call(served, data=b""):
    caller = socket.create_connection(("127.0.0.1", served.port), timeout=60)
    caller.sendall(data)
    return caller


def head(token, length, more=""):
    return f"POST /v1/jobs HTTP/1.1\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n{more}\r\n".encode()


def answer(caller):
    with HTTPResponse(caller) as response:
        response.begin()
        return response.status, json.loads(response.read())


def held(served):
    return len(served._listening.server_state.connections)


def until_let_go(served, clock, count=0):
    def later():
        clock[0] += 1
        return held(served) == count

    wait_for(later)


def test_stalled_callers_are_let_go_and_a_quiet_stream_is_not(served, queue, clock):
    token = served.token()
    with (
        served.open("GET", "/v1/events", token) as tail,
        call(served) as silent,
        call(served, b"GET /healthz HTTP/1.1\r\nHo") as in_headers,
        call(served, head(token, len(BODY) + 1) + BODY) as in_body,
        call(served, head("wrong", 5)) as refused,
        call(served, b"GET /healthz HTTP/1.1\r\n\r\n") as idle,
    ):
        assert (answer(refused)[0], answer(idle)[0]) == (401, 200)
        refused.sendall(b"{")
        idle.sendall(b"\r\n")
        assert served.get("/healthz").status == 200
        until_let_go(served, clock, 1)
        for status, said in map(answer, (in_headers, in_body)):
            assert status == 408 and "stalled" in said["error"]["message"]
        assert [caller.recv(100) for caller in (silent, refused, idle)] == [b""] * 3
        assert queue.stats().pending == 0
        job = queue.enqueue("a")
        events = iter(lambda: read_event(tail)["data"], None)
        assert next(event["jobId"] for event in events if "jobId" in event) == job.id


@pytest.mark.parametrize(("piece", "status"), [(1, 408), (30_000, 200)])
def test_a_body_may_take_long_unless_it_only_trickles(served, clock, piece, status):
    with call(served, head(served.token(), 4 * piece + len(BODY))) as caller:
        (serving,) = wait_for(lambda: [one for one in list(served._listening.server_state.connections) if one.cycle])
        for _ in range(4):
            due = serving._due
            clock[0] += 0.2
            caller.sendall(b" " * piece)
            wait_for(lambda due=due: serving._due > due)
        clock[0] += 0.5
        checked = clock[0] * connection.STALL_SECONDS
        wait_for(lambda: serving._unsent[1] == checked)
        if status == 200:
            caller.sendall(BODY)
        assert answer(caller)[0] == status


def test_a_caller_that_never_reads_its_answer_is_let_go(served, queue, clock):
    job = queue.enqueue("a", ["x" * 8_000_000])
    request = f"GET /v1/jobs/{job.id}?payload=true HTTP/1.1\r\nAuthorization: Bearer {served.token()}\r\n\r\n"
    with call(served, request.encode()) as caller:
        assert select.select([caller], [], [], 60)[0]
        until_let_go(served, clock)


def test_a_request_that_offers_http2_keeps_its_body(served, queue):
    start = head(served.token(), len(BODY), UPGRADE)
    with call(served) as caller:
        for pieces in ([start + BODY], [start[:20], start[20:], BODY]):
            for piece in pieces:
                caller.sendall(piece)
            assert answer(caller)[0] == 200
    assert [claim.args for claim in queue.consumer.claim(count=3)] == [[1], [1]]


@pytest.mark.parametrize(("sent", "status"), [(b"hello\r\n\r\n", 400), (b"CONNECT 127.0.0.1:1 HTTP/1.1\r\n\r\n", 405)])
def test_what_is_no_request_of_ours_is_refused_in_json(served, sent, status):
    with call(served, sent) as caller:
        got, said = answer(caller)
    assert (got, said["error"]["reason"]) == (status, "INVALID_REQUEST")
