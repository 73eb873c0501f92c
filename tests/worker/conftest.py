from functools import partial

import pytest

from tests.support.unruly import app


@pytest.fixture
def queue(namespace):
    app.configure()
    yield app
    app.close()


@pytest.fixture
def start_worker(start_worker):
    return partial(start_worker, app="tests.support.unruly:app")
