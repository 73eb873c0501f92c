import threading
import time
from contextlib import suppress

import pytest

from flexiq_redis import NotDurable, Queue
from tests.support.topologies import Cluster, Sentinel
from tests.support.waiting import wait_for
from tests.topologies.site import NAMESPACE, PATIENCE, in_background


@pytest.mark.parametrize("freeze", [False, True], ids=["old primary answers", "old primary frozen"])
def test_everyone_follows_a_sentinel_failover_with_their_sockets_left_open(deploy, freeze):
    site = deploy(Sentinel())
    with site.audience(lossless=freeze):
        site.server.failover(freeze=freeze)
        # For a moment the old primary still takes writes, which Redis then throws away.
        wait_for(lambda: site.queue.enqueue("echo", [0]).id in site.stored(), what="the client to move")


def test_a_job_that_a_replica_confirmed_survives_a_failover_under_load(deploy):
    site = deploy(Sentinel())
    stop, confirmed = threading.Event(), []

    def produce():
        with Queue(site.server.url, namespace=NAMESPACE, replicas=1, timeout=2) as queue:
            while not stop.is_set():
                with suppress(NotDurable):
                    confirmed.append(queue.enqueue("echo", [0]).id)
                time.sleep(0.002)

    producer = in_background(produce)
    wait_for(lambda: len(confirmed) > 20)
    site.server.failover()
    stop.set()
    producer.result(PATIENCE)
    assert set(confirmed) <= set(site.stored())


def test_everyone_follows_a_cluster_failover_under_load_and_then_one_from_a_frozen_primary(deploy):
    site = deploy(Cluster(replicas=True))
    with site.audience():
        with site.load():
            site.server.failover(NAMESPACE)
        site.server.failover(NAMESPACE, freeze=True)


def test_a_slot_migration_under_load_is_only_a_pause(deploy):
    site = deploy(Cluster())
    with site.audience(), site.load():
        for _ in range(2):
            before = site.server.primary(NAMESPACE)
            site.server.migrate(NAMESPACE, after_each_key=lambda: time.sleep(0.005))
            assert before.client().dbsize() == 0
            site.round_trip()
