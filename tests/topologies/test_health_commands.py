import json
import subprocess
import sys

from flexiq_redis import Queue
from tests.support.servers import RedisServer
from tests.support.topologies import Cluster, slot_of


def run(url, *words):
    return subprocess.run([sys.executable, "-m", "flexiq_redis", "--url", url, *words], capture_output=True, text=True)


def test_doctor_exits_0_on_warnings_and_1_on_a_problem():
    with RedisServer(password="hunter2") as server:
        warned = run(server.url, "doctor")
        assert warned.returncode == 0
        assert "warning  memory" in warned.stdout and "fix: set maxmemory" in warned.stdout
        Queue(server.url).enqueue("task", queue="mail")
        failed = run(server.url, "doctor", "--json")
        answer = json.loads(failed.stdout)
        assert (failed.returncode, answer["healthy"]) == (1, False)
        assert answer["findings"][-1]["level"] == "LEVEL_PROBLEM"
        assert "--queues mail" in answer["findings"][-1]["remedy"]
        refused = run(server.url.replace("hunter2", "hunter3"), "doctor")
        assert refused.returncode == 1 and "refused the user name or password" in refused.stdout
        assert "hunter" not in warned.stdout + failed.stdout + refused.stdout + refused.stderr


def test_cluster_status_lists_nodes_and_namespaces():
    with Cluster() as cluster:
        Queue(cluster.url, namespace="found").enqueue("task")
        shown = run(cluster.url, "cluster", "status", "--locate", "named")
        rows = [line.split() for line in shown.stdout.splitlines()]
        assert (shown.returncode, shown.stderr) == (0, "")
        assert [cluster.nodes[0].address, "primary", "online", "0-5461"] in rows
        assert rows[-3:] == [[n, str(slot_of(n)), cluster.primary(n).address] for n in ("default", "found", "named")]
