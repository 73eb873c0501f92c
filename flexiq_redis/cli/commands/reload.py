"""`worker --reload`: runs one worker after another, stopping each when a source file changes."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from importlib.util import cache_from_source

from flexiq_redis.cli.rendering.output import complain, note
from flexiq_redis.model.errors import InvalidRequest
from flexiq_redis.worker import Worker, WorkerConfig

_LOOK_SECONDS = 0.2


def _stamp(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None


class Reloader:
    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self._stamps: dict[str, int | None] = {}
        self._worker: Worker | None = None
        self._stopping = False
        self._release = os.environ.get("FLEXIQ_RELEASE", "")

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: self._stop())
        while not self._stopping:
            try:
                if not self._run_worker():
                    return
            except InvalidRequest as error:
                if not self._stamps:
                    raise
                complain(error)
                note("the worker starts again when a source file changes")
                while not (self._stopping or self._changed()):
                    time.sleep(_LOOK_SECONDS)

    def _stop(self) -> None:
        self._stopping = True
        if self._worker:
            self._worker.stop()

    def _run_worker(self) -> bool:
        """Returns whether it was stopped for a change."""
        self._changed()
        began = time.time_ns()
        # An edit that undoes another is new code, not a rollback.
        os.environ["FLEXIQ_RELEASE"] = f"{self._release} reloaded at {began}"
        self._worker = worker = Worker(self._config)
        if self._stopping:
            return False
        with ThreadPoolExecutor(1) as pool:
            running, changed = pool.submit(worker.run), list[str]()
            while True:
                ended = wait([running], _LOOK_SECONDS).done
                for path in worker.source_files - self._stamps.keys():
                    # A file saved during the import may have been read before it was saved.
                    self._stamps[path] = None if began <= ((stamp := _stamp(path)) or 0) <= time.time_ns() else stamp
                if ended:
                    running.result()
                    return bool(changed)
                if not (changed or self._stopping) and (changed := self._changed()):
                    note(f"{changed[0]} changed; restarting the worker")
                    worker.stop()

    def _changed(self) -> list[str]:
        changed = {path: stamp for path, known in self._stamps.items() if (stamp := _stamp(path)) != known}
        self._stamps |= changed
        for path in changed:
            # Bytecode is matched to its source by size and whole seconds, which a quick edit leaves the same.
            with suppress(OSError):
                os.unlink(cache_from_source(path))
        return list(changed)
