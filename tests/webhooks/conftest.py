import uuid

import pytest

from flexiq_redis import Queue
from tests.support.invariants import check_invariants
from tests.support.receiver import Receiver, Serving
from tests.support.servers import RedisServer


@pytest.fixture
def receiver():
    with Receiver().start() as started:
        yield started


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """Two servers on one Redis, shared by a module's tests, as servers are slow to start."""
    folder = tmp_path_factory.mktemp("deployment")
    with RedisServer() as redis:
        flags = f"--url {redis.url} --namespace hooks --webhook-allow-http --webhook-allow-network 127.0.0.1"
        with Serving(folder, flags) as one, Serving(folder, flags) as two:
            assert one.port != two.port
            yield redis, (one, two)
        check_invariants(redis.client(), "hooks")


class Site:
    """A webhook and a queue of the same name, which are the test's own."""

    def __init__(self, queue, servers, receiver):
        self.queue, self.servers, self.receiver = queue, servers, receiver
        self.name = f"q{uuid.uuid4().hex[:8]}"

    def add(self, url=None, **options):
        options = {"queues": self.name, "secrets": "s3cret"} | options
        return self.queue.webhooks.add(self.name, url or self.receiver.url, **options)

    def enqueue(self, task="t", args=(), kwargs=None, **options):
        return self.queue.enqueue(task, args, kwargs, queue=self.name, **options)

    @property
    def hook(self):
        return next(hook for hook in self.queue.webhooks.list() if hook.name == self.name)


@pytest.fixture
def site(deployment, receiver):
    redis, servers = deployment
    with Queue(redis.url, namespace="hooks") as queue:
        yield Site(queue, servers, receiver)
        for hook in queue.webhooks.list():
            queue.webhooks.delete(hook.name)
    assert not any("Traceback" in one.stderr or "s3cret" in one.stderr for one in servers)
