"""The project's Queue."""

import inspect

from django.conf import settings

from flexiq_redis.client.queue import Queue
from flexiq_redis.contrib.django.connections import Tidy
from flexiq_redis.model.options import check_known


def _from_settings() -> Queue:
    given = getattr(settings, "FLEXIQ", {})
    check_known(given, frozenset(map(str.upper, inspect.signature(Queue).parameters)), "FLEXIQ setting")
    made = Queue(**{name.lower(): value for name, value in given.items()})
    made.add_middleware(Tidy(made))  # first, so that it surrounds the project's own hooks
    return made


queue = _from_settings()
