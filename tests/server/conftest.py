import pytest

from tests.support.serving import Served


@pytest.fixture
def served(queue):
    with Served(queue) as running:
        yield running


@pytest.fixture
def remote(served, monkeypatch):
    monkeypatch.setenv("FLEXIQ_ENDPOINT", served.endpoint)
    monkeypatch.setenv("FLEXIQ_TOKEN", served.token())
    return served
