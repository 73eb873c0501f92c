import asyncio
import os
import signal
import socket
from ipaddress import ip_network

import pytest
from cryptography.x509 import DNSName

from flexiq_redis.server.state import Server
from flexiq_redis.server.webhooks import deliver, dispatch
from flexiq_redis.server.webhooks.guard import Guard
from tests.support.certificates import Authority
from tests.support.receiver import Receiver, Serving, result
from tests.support.waiting import wait_for


def add(queue, url, name="hook", **options):
    queue.webhooks.add(name, url, queues=name, secrets="s3cret", **options)
    return queue.enqueue("t", queue=name, max_retries=0)


def error_of(queue, name):
    return wait_for(lambda: next(hook.last_error for hook in queue.webhooks.list() if hook.name == name))


def test_a_killed_servers_job_is_delivered_by_another(queue, receiver, tmp_path):
    with Serving(tmp_path) as first:
        receiver.answer = lambda call: first.process.kill()
        job = add(queue, receiver.url, request_timeout=1, concurrency=1)
        first.wait()
    receiver.answer = result
    with Serving(tmp_path):
        info = job.join(60)
    assert (info.status, info.retry_count, info.lost_count) == ("complete", 0, 1)


def test_a_stopping_server_finishes_its_deliveries_and_claims_no_more(queue, receiver, tmp_path):
    def has_stopped_listening(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) != 0

    receiver.answer = receiver.after_gate
    job, later = add(queue, receiver.url, concurrency=1), queue.enqueue("t", queue="hook")
    with Serving(tmp_path) as serving:
        port = serving.port
        receiver.wait()
        serving.process.send_signal(signal.SIGTERM)
        wait_for(lambda: has_stopped_listening(port))
        receiver.gate.set()
        assert serving.wait() == 0
    assert (job.status, later.info().claim) == ("complete", 0)


def test_a_request_that_outlasts_the_grace_is_released(queue, receiver, monkeypatch):
    async def serve_until_the_request():
        options = {"webhook_allow_http": True, "webhook_allow_network": [ip_network("127.0.0.1")]}
        server = Server(queue, options=options)
        service = asyncio.create_task(deliver(server))
        await asyncio.to_thread(receiver.wait)
        service.cancel()
        await asyncio.wait([service])
        server.close()

    monkeypatch.setattr(dispatch, "_GRACE_SECONDS", 0.01)
    receiver.answer = receiver.after_gate
    job = add(queue, receiver.url)
    asyncio.run(serve_until_the_request())
    info = job.info()
    assert (info.waiting, info.retry_count, info.lost_count) == ("ready", 0, 0)


@pytest.mark.own_server("--appendonly", "yes", "--appendfsync", "always")
def test_an_answer_given_while_redis_is_away_is_recorded_when_it_returns(queue, server, receiver, tmp_path):
    receiver.answer = receiver.after_gate
    job = add(queue, receiver.url)
    with Serving(tmp_path):
        receiver.wait()
        server.stop()
        receiver.gate.set()
        server.start()
        job.result(30)
        queue.enqueue("t", queue="hook").result(30)
    assert len(receiver.requests) == 2


def test_loopback_is_refused_by_address_or_by_name_unless_allowed(queue, receiver, tmp_path):
    urls = {"address": receiver.url, "name": receiver.url.replace("127.0.0.1", "localhost")}
    jobs = [add(queue, url, name) for name, url in urls.items()]
    with Serving(tmp_path, "--webhook-allow-http") as serving:
        assert all("--webhook-allow-network" in error_of(queue, name) for name in urls)
        serving.wait_for("is not a public address")
        serving.stop(signal.SIGTERM)
    assert receiver.requests == []
    assert [job.status for job in jobs] == ["pending", "pending"]


def test_https_is_verified_plain_http_is_refused_and_proxies_are_ignored(queue, receiver, tmp_path):
    authority = Authority(tmp_path)

    with Receiver(authority.issue("receiver", DNSName("localhost"))).start() as secure, Receiver() as proxy:
        good = add(queue, secure.url.replace("127.0.0.1", "localhost"), "good")
        add(queue, secure.url, "misnamed")
        add(queue, receiver.url, "plain")
        proxies = dict.fromkeys(("https_proxy", "HTTPS_PROXY", "ALL_PROXY"), proxy.url) | {
            "no_proxy": "",
            "NO_PROXY": "",
        }
        environment = os.environ | proxies | {"SSL_CERT_FILE": authority.path}
        with Serving(tmp_path, "--webhook-allow-network 127.0.0.1", env=environment) as serving:
            good.result(30)
            assert "TLS failed" in error_of(queue, "misnamed")
            assert "--webhook-allow-http" in error_of(queue, "plain")
            serving.stop(signal.SIGTERM)
    assert (len(secure.requests), receiver.requests) == (1, [])


def test_only_public_addresses_are_permitted_by_default():
    internal = [
        *("127.0.0.1", "127.1", "2130706433", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.0.1", "169.254.1.1"),
        *("100.64.0.1", "192.0.0.192", "198.18.0.1", "224.0.0.1", "240.0.0.1", "255.255.255.255", "a name"),
        *("::", "::1", "fe80::1%eth0", "fd00::1", "fec0::1", "ff0e::1", "::ffff:10.0.0.1", "::10.0.0.1"),
        *("64:ff9b::10.0.0.1", "64:ff9b:1::1", "2002:7f00:1::", "2001::1"),
    ]
    assert list(filter(Guard().permits, internal)) == []
    assert all(map(Guard().permits, ["8.8.8.8", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::8.8.8.8"]))


def test_an_allowed_network_opens_that_network_alone():
    guard = Guard(networks=(ip_network("10.1.0.0/16"), ip_network("::1")))
    hosts = ["10.1.2.3", "::ffff:10.1.2.3", "::1", "10.2.0.1", "127.0.0.1", "169.254.1.1"]
    assert list(filter(guard.permits, hosts)) == hosts[:3]
