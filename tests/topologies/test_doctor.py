import asyncio

import pytest

from flexiq_redis import InvalidRequest, Queue, RedisFull
from flexiq_redis.model.health import Health, Level, Placement, Role
from flexiq_redis.store import rights
from tests.support.servers import RedisServer
from tests.support.topologies import Cluster, Sentinel, UnixServer, ask, slot_of


def troubles(queue):
    """What is not well, by check. A busy machine may make the round trip slow."""
    found = [f for f in queue.doctor().findings if f.level is not Level.OK and f.check != "round trip"]
    assert all(finding.remedy for finding in found)
    return {finding.check: finding for finding in found}


def test_a_sound_deployment_passes_every_check_and_shows_no_password():
    with RedisServer("--maxmemory", "100mb", password="hunter2") as server, Queue(server.url) as queue:
        diagnosis = asyncio.run(queue.adoctor())
        checks = ["connection", "version", "eviction", "persistence", "memory", "round trip", "rights", "workers"]
        assert [finding.check for finding in diagnosis.findings] == checks
        assert diagnosis.healthy and not troubles(queue)
        assert "hunter2" not in repr(diagnosis)
        assert server.client().dbsize() == 0


def test_a_server_that_clients_refuse_is_still_examined():
    settings = ("--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru", "--appendonly", "no")
    with RedisServer(*settings) as server, Queue(server.url) as queue:
        found = troubles(queue)
        assert {check: f.level for check, f in found.items()} == {"eviction": "problem", "persistence": "warning"}
        assert found["eviction"].remedy == "set maxmemory-policy to noeviction"
        assert not queue.doctor().healthy


def test_an_unreachable_server_is_a_finding_not_an_error(tmp_path):
    (finding,) = Queue(f"unix://{tmp_path}/none").doctor().findings
    assert (finding.check, finding.level) == ("connection", Level.PROBLEM)
    assert "flexiq-redis redis start" in finding.remedy


def test_a_full_server_is_a_problem():
    with RedisServer("--maxmemory", "100mb") as server, Queue(server.url) as queue:
        server.client().config_set("maxmemory", "100kb")
        with pytest.raises(RedisFull):
            queue.enqueue("task")
        assert {check: finding.level for check, finding in troubles(queue).items()} == {"memory": "problem"}


def test_each_missing_right_is_named():
    with RedisServer("--maxmemory", "100mb") as server:
        queue = Queue(server.url.replace("://", "://user:secret@"))

        def remedy(*changes):
            ask(server, "ACL", "SETUSER", "user", "reset", "on", ">secret", *rights.rule("default").split(), *changes)
            return getattr(troubles(queue).get("rights"), "remedy", None)

        assert remedy() is None
        for command in set(rights.COMMANDS) - {"eval", "evalsha", "spublish", "ssubscribe"}:
            assert remedy(f"-{command}") == f"add to its ACL rule: +{command}"
        assert "&flexiq:{default}:*" in remedy("resetchannels")
        assert rights.rule("default") in remedy("resetkeys")
        assert rights.rule("default") in remedy("-evalsha")


def test_waiting_jobs_that_no_worker_can_run_are_problems(deploy):
    site = deploy(RedisServer("--maxmemory", "100mb"))
    site.hire()
    site.round_trip()
    assert not troubles(site.queue)
    for task, queue, level, words in [
        ("echo", "elsewhere", "problem", "which no worker serves"),
        ("ehco", "default", "problem", "none of its workers knows"),
    ]:
        job = site.queue.enqueue(task, [1], queue=queue)
        finding = troubles(site.queue)["workers"]
        assert (finding.level, words in finding.message) == (level, True)
        site.queue.queues.pause(queue)
        assert troubles(site.queue)["workers"].remedy == f"flexiq-redis resume {queue}"
        assert site.queue.doctor().healthy
        job.cancel()


def test_cluster_status_finds_the_node_of_each_namespace():
    with Cluster() as cluster:
        for name in "abc":
            with Queue(cluster.url, namespace=name) as queue:
                queue.enqueue("task", concurrency_key="}:meta")
        cluster.migrate("a")
        status = Queue(cluster.url, namespace="mine").cluster_status(["named"])
        assert (status.kind, status.complete) == ("cluster", True)
        assert {(node.address, node.role, node.health) for node in status.nodes} == {
            (node.address, Role.PRIMARY, Health.ONLINE) for node in cluster.nodes
        }
        names = ["a", "b", "c", "mine", "named"]
        assert list(status.namespaces) == [Placement(n, slot_of(n), cluster.primary(n).address) for n in names]


def test_cluster_status_describes_sentinel_and_single_servers_too():
    with Sentinel() as group, UnixServer() as single:
        for url, address in ((group.url, group.primary().address), (single.url, single.path)):
            Queue(url, namespace="found").enqueue("task")
            queue = Queue(url)
            assert queue.cluster_status().namespaces == tuple(Placement(n, None, address) for n in ("default", "found"))
            unsearched = queue.cluster_status(search=False)
            assert (len(unsearched.namespaces), unsearched.complete) == (1, False)
        roles = sorted(node.role for node in Queue(group.url).cluster_status().nodes)
        assert roles == [Role.PRIMARY, Role.REPLICA, Role.SENTINEL, Role.SENTINEL]
        with pytest.raises(InvalidRequest, match="namespace"):
            queue.cluster_status(["no}good"])
