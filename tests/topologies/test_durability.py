import asyncio

import pytest

from flexiq_redis import NotDurable, Queue, RedisRefused
from tests.support.proxy import Proxy
from tests.support.servers import HOST, RedisServer
from tests.support.topologies import QUICK_SYNC, wait_until_copied


@pytest.fixture
def pair():
    with RedisServer(*QUICK_SYNC) as primary, RedisServer("--replicaof", HOST, primary.port) as replica:
        wait_until_copied(primary, replica)
        yield primary, replica


def can_fsync(server):
    return tuple(map(int, server.client().info()["redis_version"].split(".")[:2])) >= (7, 2)


def test_the_replica_has_every_kind_of_confirmed_enqueue(pair):
    primary, replica = pair
    with Queue(primary.url, replicas=1, timeout=40) as queue:
        jobs = [queue.enqueue("task"), asyncio.run(queue.aenqueue("task")), *queue.enqueue_many("task", [()] * 3)]
        with queue.transaction() as tx:
            jobs.append(tx.enqueue("task", ["x" * 100_000]))
    primary.kill()
    replica.client().replicaof("NO", "ONE")
    with Queue(replica.url) as queue:
        assert {job.id for job in queue.jobs.scan()} == {job.id for job in jobs}


def test_an_enqueue_that_no_replica_confirms_says_so_even_when_it_was_resent(pair):
    primary, replica = pair
    replica.freeze()
    with Proxy(primary.port) as proxy, Queue(proxy.url, timeout=2) as queue:
        queue.enqueue("task", job_id="unasked")
        dropped = proxy.drop_reply(b"resent")
        with pytest.raises(NotDurable, match="enqueued, but only 0 of 1 replicas"):
            queue.enqueue("task", job_id="resent", replicas=1)
        assert dropped.is_set()
        assert queue.stats().pending == 2


def test_fsync_waits_for_the_disk_or_on_an_old_server_is_refused_before_writing():
    with RedisServer() as server, Queue(server.url, fsync=True, timeout=40) as queue:
        if not can_fsync(server):
            with pytest.raises(RedisRefused, match=r"Redis 7\.2 or later .* nothing was enqueued"):
                queue.enqueue("task")
            assert server.client().dbsize() == 0
            return
        job = queue.enqueue("task")
        assert server.client().info("commandstats")["cmdstat_waitaof"]["calls"] > 1
        server.kill()
        server.start()
        assert job.status == "pending"


def test_fsync_is_refused_before_writing_without_an_append_only_file():
    with RedisServer("--appendonly", "no") as server, Queue(server.url) as queue:
        with pytest.raises(RedisRefused, match="appendonly yes"):
            queue.enqueue("task", fsync=True)
        assert server.client().dbsize() == 0


def test_a_policy_that_evicts_jobs_is_refused_at_connect_by_clients_and_workers(deploy):
    site = deploy(RedisServer("--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"))
    worker = site.hire()
    with pytest.raises(RedisRefused, match="set maxmemory-policy to noeviction"):
        site.queue.enqueue("echo")
    assert worker.wait() != 0
    assert "set maxmemory-policy to noeviction" in worker.log
    assert site.server.client().dbsize() == 0
