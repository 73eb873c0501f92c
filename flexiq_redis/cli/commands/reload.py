"""`worker --reload`: runs the worker in a process of its own, and starts another when a source file changes."""

import json
import os
import signal
import subprocess
import sys
import sysconfig
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from threading import Thread

from flexiq_redis.cli.rendering.output import complain, note
from flexiq_redis.model.errors import FlexiqError
from flexiq_redis.worker import Worker, WorkerConfig

_LOOK_SECONDS = 0.2
_LIBRARIES = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
_OUR_OWN = str(Path(__file__).parents[2]) + os.sep


def _stamp(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None


class Reloader:
    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self._stamps: dict[str, int | None] = {}
        self._worker: subprocess.Popen[bytes] | None = None
        self._stopping = False

    def run(self) -> int:
        """Returns the exit status."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._stop())
        while not self._stopping:
            worker, imported = self._start()
            waiting = False
            while not (changed := self._changed()):
                if (status := worker.poll()) is not None:
                    if self._stopping:
                        return max(status, 0) if imported else 0
                    if imported or not self._stamps:
                        return status if status >= 0 else 1
                    if not waiting:
                        note("the worker starts again when a source file changes")
                        waiting = True
                time.sleep(_LOOK_SECONDS)
            if not self._stopping:
                note(f"{changed[0]} changed; restarting the worker")
                worker.terminate()
            worker.wait()
        return 0

    def _stop(self) -> None:
        self._stopping = True
        if self._worker:
            self._worker.terminate()

    def _start(self) -> tuple["subprocess.Popen[bytes]", bool]:
        """Also says whether the app could be imported."""
        if self._worker and self._worker.stdin:
            self._worker.stdin.close()
        self._changed()
        began = time.time_ns()
        ours, theirs = os.pipe()
        # In a session of its own, so that Ctrl-C reaches it once, through `_stop`.
        command = [sys.executable, "-P", "-m", __name__, str(theirs)]
        self._worker = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[theirs], start_new_session=True)
        os.close(theirs)
        assert self._worker.stdin is not None
        with suppress(BrokenPipeError):
            os.write(self._worker.stdin.fileno(), json.dumps(self._config.to_message()).encode() + b"\n")
        with open(ours) as report:
            imported, files = json.loads(report.readline() or "[false, []]")
        for path in files:
            stamp = _stamp(path)
            # A file saved during the import may have been read before it was saved.
            self._stamps.setdefault(path, None if began <= (stamp or 0) <= time.time_ns() else stamp)
        if self._stopping:
            self._worker.terminate()
        return self._worker, imported

    def _changed(self) -> list[str]:
        changed = {path: stamp for path, known in self._stamps.items() if (stamp := _stamp(path)) != known}
        self._stamps |= changed
        for path in changed:
            # Bytecode is matched to its source by size and whole seconds, which a quick edit leaves the same.
            with suppress(OSError):
                os.unlink(cache_from_source(path))
        return list(changed)


def _files_named_by(error: BaseException | None) -> Iterator[str | None]:
    """A module that failed to import is not in `sys.modules`."""
    while error:
        yield from (frame.filename for frame in traceback.extract_tb(error.__traceback__))
        yield error.filename if isinstance(error, SyntaxError) else None
        error = error.__cause__ or error.__context__


def _report(descriptor: int, error: FlexiqError | None) -> None:
    loaded = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    paths = {os.path.abspath(name) for name in (*loaded, *_files_named_by(error)) if str(name).endswith(".py") and name}
    with open(descriptor, "w") as report:
        print(json.dumps([error is None, [p for p in paths if not p.startswith((*_LIBRARIES, _OUR_OWN))]]), file=report)


def _serve(descriptor: int) -> int:
    """The worker's side."""
    config = WorkerConfig.from_message(json.loads(sys.stdin.buffer.readline()))
    try:
        worker = Worker(config)
    except FlexiqError as error:
        complain(error)
        _report(descriptor, error)
        return 2
    _report(descriptor, None)

    def outlive_nobody() -> None:
        os.read(0, 1)
        worker.stop()

    Thread(target=outlive_nobody, daemon=True).start()
    try:
        worker.run()
    except FlexiqError as error:
        complain(error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_serve(int(sys.argv[1])))
