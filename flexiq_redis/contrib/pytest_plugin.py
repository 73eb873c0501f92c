"""Fixtures for pytest. Every project that has the package loads this, so it imports the rest only on use."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from flexiq_redis.testing import Live, Offline


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("flexiq_app", "the Queue that the flexiq_ fixtures use, as for 'flexiq-redis worker --app'")


@pytest.fixture
def flexiq_app(pytestconfig: pytest.Config) -> str:
    """Names the Queue under test. Set the `flexiq_app` option, or override this fixture."""
    if not (app := pytestconfig.getini("flexiq_app")):
        pytest.fail('name your Queue in pytest\'s settings, as in flexiq_app = "tasks:queue"', pytrace=False)
    return str(app)


@pytest.fixture
def flexiq_inline(flexiq_app: str) -> Iterator[Offline]:
    """Jobs run in the test's process as they are enqueued, with no server."""
    from flexiq_redis.testing import inline
    from flexiq_redis.worker.app import load_queue

    with inline(load_queue(flexiq_app)) as offline:
        yield offline


@pytest.fixture
def flexiq_record(flexiq_app: str) -> Iterator[Offline]:
    """Jobs wait in memory, with no server: see `enqueued()` and `run()`."""
    from flexiq_redis.testing import record
    from flexiq_redis.worker.app import load_queue

    with record(load_queue(flexiq_app)) as offline:
        yield offline


@pytest.fixture(scope="session")
def flexiq_url() -> Iterator[str]:
    """The URL of a private Redis server that lasts as long as the test run."""
    from flexiq_redis.transport.local import LocalRedis

    with LocalRedis() as server:
        yield server.url


@pytest.fixture
def flexiq_live(flexiq_app: str, flexiq_url: str) -> Iterator[Live]:
    """Jobs go to a new namespace on the private server: see `run_worker()`."""
    from flexiq_redis.testing import live

    with live(flexiq_app, flexiq_url) as session:
        yield session
