import os
import time
from contextlib import suppress

import pytest
import redis

from flexiq_redis import JobNotFound, RedisFull
from tests.support.proxy import Proxy
from tests.support.servers import RedisServer
from tests.support.topologies import TOPOLOGIES
from tests.support.waiting import wait_for
from tests.topologies.site import PATIENCE, in_background


@pytest.fixture
def gateway():
    server = RedisServer()
    with Proxy(server.port) as proxy:
        yield server, proxy


@pytest.fixture
def proxied(gateway, deploy):
    server, proxy = gateway
    return deploy(server, lambda _: proxy.url), proxy


def test_everyone_carries_on_when_every_connection_is_cut_five_times_in_three_seconds(proxied):
    site, proxy = proxied
    with site.audience(), site.load():
        for _ in range(5):
            proxy.cut()
            time.sleep(0.5)


def test_connections_that_go_silent_are_replaced(proxied):
    site, proxy = proxied
    with site.audience(), site.load():
        proxy.blackhole()


@pytest.mark.parametrize("name", ["mtls", "tls", "unix"])
def test_everyone_carries_on_through_a_restart_over(deploy, name):
    site = deploy(TOPOLOGIES[name]())
    with site.audience(), site.load():
        site.server.stop()
        site.server.start()


def refusal(client):
    try:
        client.dbsize()
    except redis.RedisError as error:
        return str(error)
    return ""


def test_a_job_that_falls_due_while_redis_is_busy_runs_afterwards(deploy):
    site = deploy(RedisServer("--busy-reply-threshold", 50))
    site.hire()
    site.round_trip()
    client = site.server.client()
    client.ping()
    job = site.queue.enqueue("echo", ["late"], delay=1)
    in_background(site.server.client().eval, "while true do end", 0)
    wait_for(lambda: "busy" in refusal(client).lower())
    time.sleep(1.2)
    client.script_kill()
    assert len(site.journal.wait("echo", job)) == 1
    assert job.result(PATIENCE) == "late"


def test_a_job_that_falls_due_while_redis_is_loading_runs_afterwards(deploy):
    slowly = ("--key-load-delay", 3000, "--loading-process-events-interval-bytes", 1024)
    site = deploy(RedisServer("--enable-debug-command", "yes", *slowly))
    site.hire()
    site.round_trip()
    client = site.server.client()
    client.mset({f"ballast:{number}": os.urandom(1100) for number in range(500)})
    job = site.queue.enqueue("echo", ["late"], delay=1)
    reloaded = in_background(site.server.client().execute_command, "DEBUG", "RELOAD")
    wait_for(lambda: "loading" in refusal(client))
    reloaded.result(PATIENCE)
    assert len(site.journal.wait("echo", job)) == 1
    assert job.result(PATIENCE) == "late"


def test_an_outage_longer_than_a_lease_reruns_nothing(deploy):
    lease = 2
    site = deploy(RedisServer("--appendfsync", "always"))
    for _ in range(2):
        site.hire(lease=lease, concurrency=3)
    wait_for(lambda: len(site.queue.workers.list()) == 2)
    jobs = site.queue.enqueue_many("held", [()] * 4)
    site.journal.wait("held", count=4)
    for go, come_back in ((site.server.kill, site.server.start), (site.server.freeze, site.server.thaw)):
        go()
        time.sleep(1.8 * lease)
        come_back()
        site.queue.consumer.reap()  # before the workers have had a chance to renew
        site.round_trip()
    time.sleep(lease)
    site.journal.open_gate()
    assert [job.result(PATIENCE) for job in jobs] == ["through"] * 4
    assert len(site.journal.read("held")) == 4


@pytest.mark.parametrize(("size", "policy"), [(2000, "noeviction"), (100_000, "noeviction"), (2000, "volatile-lru")])
def test_a_full_redis_refuses_jobs_clearly_and_is_drained_by_a_new_worker(deploy, size, policy):
    site = deploy(RedisServer("--maxmemory", "8mb", "--maxmemory-policy", policy))
    accepted = []
    with pytest.raises(RedisFull, match="out of memory; let workers drain it"):
        for _ in range(20_000_000 // size):
            accepted.append(site.queue.enqueue("echo", ["x" * size]).id)
    assert site.queue.stats().pending == len(accepted)
    site.server.client().config_set("maxmemory", "7mb")  # so that it is full for every caller, not just nearly
    waiter = in_background(site.queue.job(accepted[-1]).join, PATIENCE)
    site.hire(log_level="warning")
    wait_for(lambda: (counts := site.queue.stats()).pending + counts.running == 0, PATIENCE)
    assert sorted(entry.id for entry in site.journal.read("echo")) == sorted(accepted)
    with suppress(JobNotFound):  # a full Redis trims a finished job at once
        assert waiter.result(PATIENCE).status == "complete"

    def enqueued():
        try:
            return site.queue.enqueue("echo", ["again"])
        except RedisFull:
            return None

    assert wait_for(enqueued).result(PATIENCE) == "again"
