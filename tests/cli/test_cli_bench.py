import json
import signal

import pytest

from flexiq_redis import InvalidRequest, Queue, RedisFull
from flexiq_redis.cli.commands import bench_run
from flexiq_redis.store import scratch
from tests.support.commands import Running, run, table
from tests.support.servers import RedisServer
from tests.support.topologies import Cluster
from tests.support.waiting import wait_for


def contents(server):
    """Every key of every node, with its value."""
    found = {}
    for node in getattr(server, "nodes", [server]):
        with node.client() as client:
            found |= {key: client.dump(key) for key in client.scan_iter()}
    return found


def scratch_keys(server, pattern="*"):
    with server.client() as client:
        return client.keys(f"flexiq:{{scratch-*}}:{pattern}")


@pytest.mark.parametrize("topology", [RedisServer, Cluster])
def test_it_reports_every_figure_and_leaves_redis_as_it_was(topology, tmp_path):
    with topology() as server:
        for name in ("default", scratch.new_name()):
            with Queue(server.url, namespace=name) as other:
                other.enqueue("noop", [1])
        server.client("default").set("{default}unrelated", "1")
        before = contents(server)
        with Running(tmp_path, f"bench --url {server.url} --stage 50ms --json") as bench:
            assert bench.wait() == 0
        assert contents(server) == before
    figures = json.loads(bench.stdout)
    assert all(figures[key]["jobs"] > 0 < figures[key]["perSecond"] for key in ("enqueueOne", "enqueueBulk", "drain"))
    assert 0 < figures["enqueueToStart"]["p50Ms"] <= figures["enqueueToResult"]["p50Ms"]
    assert figures["roundTripMs"] > 0 < figures["bytesPerPendingJob"]


@pytest.mark.own_server("--maxmemory", "16mb", "--maxmemory-policy", "noeviction")
def test_it_fits_in_a_small_redis(server, tmp_path):
    with Running(tmp_path, f"bench --url {server.url}") as bench:
        assert bench.wait() == 0
    assert len(table(bench.stdout)) == 7
    assert server.client().info("memory")["used_memory_peak"] < 0.9 * 16 * 2**20
    assert contents(server) == {}


@pytest.mark.own_server
@pytest.mark.parametrize(("number", "key"), [(signal.SIGINT, "jobs:*"), (signal.SIGTERM, "results:*")])
def test_a_signal_leaves_nothing_behind(server, tmp_path, number, key):
    with Running(tmp_path, f"bench --url {server.url} --stage 500ms") as bench:
        wait_for(lambda: scratch_keys(server, key))
        assert bench.stop(number) == 130
    assert contents(server) == {}


@pytest.mark.own_server
def test_a_failure_leaves_nothing_behind(server, monkeypatch):
    def fail(*_):
        assert scratch_keys(server, "jobs:*")
        raise RedisFull("no room")

    monkeypatch.setattr(bench_run, "_enqueue_in_bulk", fail)
    assert "no room" in run(f"bench --url {server.url} --stage 10ms", status=1).stderr
    assert contents(server) == {}


@pytest.mark.own_server
def test_a_user_who_could_not_clear_up_is_refused_before_any_write(server):
    server.client().execute_command("ACL", "SETUSER", "default", "-scan")
    assert "SCAN" in run(f"bench --url {server.url}", status=1).stderr
    assert server.client().dbsize() == 0


def test_it_sizes_itself_to_free_memory():
    def room(used, most):
        return bench_run.room_for_jobs({"used_memory": str(used * 10**6), "maxmemory": str(most * 10**6)})

    assert room(70, 100) < room(10, 100) < room(10, 10_000) == room(10, 100_000)
    with pytest.raises(RedisFull, match="too little free memory"):
        room(89, 100)


def test_no_other_namespace_can_be_removed(queue):
    job = queue.enqueue("t")
    with pytest.raises(InvalidRequest, match="only a scratch namespace"):
        queue.core.transport.run(scratch.remove())
    assert job.status == "pending"
