"""Finds the user's Queue, and the tasks that a worker can run."""

import os
import sys
import sysconfig
import traceback
from dataclasses import dataclass
from importlib import import_module  # noqa: TID251  (only the user's app)
from pathlib import Path

from flexiq_redis.client.consumer import weighted
from flexiq_redis.client.task import AnyTask
from flexiq_redis.model.errors import InvalidRequest
from flexiq_redis.queue import Queue
from flexiq_redis.worker.config import WorkerConfig
from flexiq_redis.worker.footprint import refuse_green_threads


def load_queue(spec: str) -> Queue:
    """`module:attribute`, `path/to/file.py:attribute`, or either alone if it holds one Queue."""
    where, _, attribute = spec.partition(":")
    folder, name = (Path(where).parent, Path(where).stem) if where.endswith(".py") else (Path(), where)
    if (entry := str(folder.resolve())) not in sys.path:
        sys.path.insert(0, entry)
    try:
        module = import_module(name)
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = "" if "importlib" in frame.filename else f" ({frame.filename}, line {frame.lineno})"
        raise InvalidRequest(f"cannot import the app {spec!r}: {type(error).__name__}: {error}{place}") from error
    if attribute:
        if not isinstance(found := getattr(module, attribute, None), Queue):
            what = f"is a {type(found).__name__}, not a Queue" if hasattr(module, attribute) else "does not exist"
            raise InvalidRequest(f"cannot use the app {spec!r}: {name}.{attribute} {what}")
        return found
    queues = {value for value in vars(module).values() if isinstance(value, Queue)}
    if len(queues) != 1:
        raise InvalidRequest(
            f"cannot use the app {spec!r}: it holds {len(queues)} Queues; name one, as in {spec}:queue"
        )
    return queues.pop()


def source_files(error: BaseException | None = None) -> list[str]:
    """Those that have been loaded, or that failed to load with this error, apart from installed packages."""
    names = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    while error:
        names += [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        names.append(error.filename if isinstance(error, SyntaxError) else None)
        error = error.__cause__ or error.__context__
    libraries = [*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[1])]
    paths = {os.path.abspath(name) for name in names if isinstance(name, str) and name.endswith(".py")}
    prefixes = tuple(folder + os.sep for folder in libraries)
    return [path for path in paths if not path.startswith(prefixes) and path.isprintable()]


@dataclass(frozen=True, slots=True)
class App:
    queue: Queue
    queues: dict[str, int]
    tasks: dict[str, AnyTask] | None
    """None for a worker that runs a command."""

    @classmethod
    def load(cls, config: WorkerConfig) -> "App":
        try:
            queue = Queue() if config.app is None else load_queue(config.app)
        finally:
            refuse_green_threads()  # patching can itself make the import fail
        queue.core.reconfigure(config.connection)
        named = sorted({"default", *(task.queue for task in queue.registry.values())})
        queues = weighted(named if config.queues is None else config.queues)
        if config.command is not None:
            return cls(queue, queues, None)
        return cls(queue, queues, queue.registry | queue.built_in_tasks())
