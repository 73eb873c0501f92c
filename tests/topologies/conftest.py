from contextlib import ExitStack

import pytest

from flexiq_redis import Queue
from tests.support.invariants import check_invariants
from tests.support.workers import ROOT, WorkerProcess
from tests.topologies.site import NAMESPACE, Site


@pytest.fixture
def deploy(journal, tmp_path):
    """Starts a topology and gives a Site on it. `url`, given the topology, says how its users reach it."""
    with ExitStack() as stack:

        def start(topology, url=lambda server: server.url):
            server = stack.enter_context(topology)
            stack.callback(lambda: check_invariants(server.client(NAMESPACE), NAMESPACE))
            address = url(server)
            env = {f"FLEXIQ_{name.upper()}": str(path) for name, path in server.tls_files.items()}
            env |= {"FLEXIQ_REDIS_URL": address, "FLEXIQ_NAMESPACE": NAMESPACE, "PYTHONPATH": str(ROOT)}

            def hire(**config):
                log = tmp_path / f"worker-{len(list(tmp_path.glob('worker-*')))}.log"
                worker = WorkerProcess(log, env, {"app": "tests.topologies.site:app", **config})
                stack.callback(lambda: print(worker.log[-3000:]))
                stack.callback(worker.close)
                return worker

            queue = stack.enter_context(Queue(address, namespace=NAMESPACE, **server.tls_files))
            return Site(server, queue, journal, hire)

        yield start
