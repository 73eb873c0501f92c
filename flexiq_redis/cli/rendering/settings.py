"""How overrides, quotas, batch thresholds and retention are shown."""

import re

import click

from flexiq_redis.api.wire import Document
from flexiq_redis.cli.rendering.output import Column, duration, say, value_of

_DURATIONS = frozenset({"timeout", "retryBase", "retryMax", "maxDelay", "grace", "ttl", "deadTtl"})

merge_option = click.option("--merge", is_flag=True, help="Keep what is not given, rather than lifting it.")


def flag_name(key: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"-{capital[0].lower()}", key)


def column(key: str) -> Column:
    return duration(key) if key in _DURATIONS else key


def columns(*keys: str) -> dict[str, Column]:
    return {flag_name(key): column(key) for key in keys}


def require_a_setting(options: dict[str, object], instead: str) -> None:
    """A `set` with nothing to set would lift everything."""
    if all(value is None for name, value in options.items() if name not in ("queue", "task", "key", "merge")):
        raise click.UsageError(f"give at least one setting; {instead}")


def print_lifted(answer: Document) -> None:
    if lifted := answer["lifted"]:
        say("", "lifted: " + ", ".join(f"{flag_name(key)} (was {value_of(column(key), lifted)})" for key in lifted))
