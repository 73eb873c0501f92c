"""The project's Queue."""

import inspect
from collections.abc import Mapping
from typing import Any

from django.conf import settings

from flexiq_redis.contrib.django.connections import Tidy
from flexiq_redis.model.options import check_known
from flexiq_redis.queue import Queue


def _lowered(setting: Mapping[str, Any]) -> dict[str, Any]:
    return {name.lower(): value for name, value in setting.items()}


def _from_settings() -> Queue:
    given = getattr(settings, "FLEXIQ", {})
    check_known(given, frozenset(map(str.upper, inspect.signature(Queue).parameters)), "FLEXIQ setting")
    arguments = _lowered(given)
    if isinstance(defaults := arguments.get("task_defaults"), Mapping):
        arguments["task_defaults"] = _lowered(defaults)
    made = Queue(**arguments)
    made.add_middleware(Tidy(made))  # first, so that it surrounds the project's own hooks
    return made


queue = _from_settings()
