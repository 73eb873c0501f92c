"""What overrides, quotas, batch thresholds and retention share: their documents, and being replaced."""

from dataclasses import fields
from typing import Any, TypeVar

from flexiq_redis.api.wire import Document, document, int64
from flexiq_redis.model.limits import Change
from flexiq_redis.model.options import Backoff

S = TypeVar("S")

_INT64 = frozenset({"max_pending", "max_running", "max_archived_rows", "max_dead_rows", "budget"})


def settings_from(cls: Any, params: object, **others: object) -> Any:
    """The settings whose fields have the names of these parameters."""
    return cls(**{f.name: getattr(params, f.name) for f in fields(cls) if f.name not in others}, **others)


def settings_document(settings: Any) -> Document:
    found = Document()
    for field in fields(settings):
        value = getattr(settings, field.name)
        if isinstance(value, Backoff):
            found |= document(retry_strategy=value.strategy, retry_base=value.base, retry_max=value.cap)
        else:
            found |= (int64 if field.name in _INT64 else document)(**{field.name: value})
    return found


def change_document(key: str, change: Change[S], /, **about: object) -> Document:
    """The setting as it now is under `key`, and under `lifted` the parts that it has lost."""
    before, after = settings_document(change.before), settings_document(change.after)
    return {key: document(**about) | after, "lifted": {name: was for name, was in before.items() if name not in after}}
