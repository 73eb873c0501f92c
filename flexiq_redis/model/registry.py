"""The application's classes that a payload may hold, by name."""

import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from flexiq_redis.model.classes import Adapter, adapter_for
from flexiq_redis.model.errors import InvalidRequest
from flexiq_redis.model.hints import Finder


def module_name(module: str) -> str:
    """The name under which another process imports `module`, which differs only for the running script."""
    if module not in ("__main__", "__mp_main__"):
        return module
    main = sys.modules.get(module)
    name: str = getattr(getattr(main, "__spec__", None), "name", module)
    if name != module:
        return name
    path: str = getattr(main, "__file__", None) or "<stdin>"
    return "__main__" if path.startswith("<") else os.path.splitext(os.path.basename(path))[0]


def type_name(cls: type) -> str:
    return f"{module_name(cls.__module__)}.{cls.__qualname__}"


class Registry:
    """Classes by name. A name that is not here is an error, never an import."""

    def __init__(self) -> None:
        self._by_class: dict[type, Adapter] = {}
        self._by_name: dict[str, Adapter] = {}
        self._finder = Finder()
        self._lock = threading.RLock()

    def register(self, adapter: Adapter) -> None:
        with self._lock:
            holder = self._by_name.get(adapter.name)
            if holder and holder.cls is not adapter.cls:
                if type_name(holder.cls) != type_name(adapter.cls):
                    raise InvalidRequest(f"the type name {adapter.name!r} is taken by {type_name(holder.cls)}")
                # A class was defined again. The old one would arrive as the new, so it is now refused.
                self._by_class.pop(holder.cls, None)
            self._by_class[adapter.cls] = self._by_name[adapter.name] = adapter

    def learn(self, function: Callable[..., Any]) -> None:
        with self._lock:
            self._finder.add(function)

    def for_class(self, cls: type) -> Adapter | None:
        if cls not in self._by_class:
            self._read_annotations()
        return self._by_class.get(cls)

    def for_name(self, name: str) -> Adapter | None:
        if adapter := self._by_name.get(name):
            return adapter
        self._read_annotations()
        return self._by_name.get(name)

    def for_base_of(self, cls: type) -> Adapter | None:
        """What was registered for a base class, as `Path` is for `PosixPath`."""
        adapters = (self._by_class.get(base) for base in cls.__mro__[1:])
        return next((adapter for adapter in adapters if adapter and not adapter.learned), None)

    def _read_annotations(self) -> None:
        with self._lock:
            for cls in self._finder.new_classes():
                adapter = adapter_for(cls, type_name(cls))
                if adapter and cls not in self._by_class:
                    holder = self._by_name.get(adapter.name)
                    if holder is None or holder.learned:
                        self.register(adapter)
