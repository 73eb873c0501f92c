import pytest

from tests.support.serving import Served


@pytest.fixture
def served(queue):
    with Served(queue) as running:
        yield running
