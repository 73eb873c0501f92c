"""What a feature is given to work with, and how it is timed."""

import http.client
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import IO, Any

import redis

from benchmarks.processes import cpu_seconds
from flexiq_redis import Job, Queue

DOORS = {"python": "Python", "cli": "CLI", "http": "HTTP"}
WAIT = 60


@dataclass(frozen=True, slots=True)
class Ways:
    """What to time for each door, and a check that the work was done."""

    python: Callable[[], object] | None = None
    cli: Callable[[], object] | None = None
    http: Callable[[], object] | None = None
    done: Callable[[], bool] = lambda: True


class Kit:
    def __init__(self, queue: Queue, door: str, url: str, port: int, cleanup: ExitStack) -> None:
        self.queue, self.door, self.url, self.cleanup = queue, door, url, cleanup
        self._command = [sys.executable, "-m", "flexiq_redis", "--url", url]
        if door == "http":
            token = queue.tokens.create("bench", ["produce", "consume", "inspect", "admin"])
            self._headers = {"Authorization": f"Bearer {token.secret}", "Content-Type": "application/json"}
            self._port = port
            self._connection = self._connect()
            self.http("GET", "/v1/stats")  # The server meets the connection and the token.

    def jobs(self, count: int, task: str = "idle", **options: Any) -> list[Job[Any]]:
        """No worker has the task `idle`, so its jobs wait."""
        return list(self.queue.enqueue_many(task, [(number,) for number in range(count)], **options))

    def cli(self, *words: object, stdin: str = "") -> str:
        ran = subprocess.run(
            [*self._command, *map(str, words)], input=stdin, capture_output=True, text=True, timeout=WAIT
        )
        if ran.returncode:
            raise ChildProcessError(f"{words[0]} failed: {' '.join(ran.stderr.split())}")
        return ran.stdout

    def cli_stream(self, *words: str) -> IO[bytes]:
        process = self.cleanup.enter_context(subprocess.Popen([*self._command, *words], stdout=subprocess.PIPE))
        self.cleanup.callback(process.kill)
        assert process.stdout
        return process.stdout

    def http(self, method: str, path: str, **body: object) -> Any:
        """The answer's document, or its bytes if it is not JSON."""
        response = self._request(self._connection, method, path, body)
        data = response.read()
        if b"event: error" in data:
            raise ConnectionError(f"{path} failed: {data[-200:]!r}")
        return json.loads(data) if data.startswith(b"{") else data

    def http_stream(self, path: str) -> Iterator[bytes]:
        return iter(self._request(self._connect(), "GET", path, {}))

    def _connect(self) -> "http.client.HTTPConnection":
        return self.cleanup.enter_context(closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=WAIT)))

    def _request(self, connection: Any, method: str, path: str, body: dict[str, object]) -> Any:
        connection.request(method, path, None if method == "GET" else json.dumps(body).encode(), self._headers)
        response = connection.getresponse()
        if response.status != 200:
            raise ConnectionError(f"{path} answered {response.status}: {response.read(200)!r}")
        return response


def one_by_one(
    items: Iterable[Any], *, done: Callable[[], bool] = lambda: True, **calls: Callable[[Any], object]
) -> Ways:
    """A call for each item, by door. The command line takes only a single item: more would time Python's start-up."""
    listed = list(items)
    if len(listed) > 1:
        calls.pop("cli", None)
    return Ways(**{door: lambda call=call: list(map(call, listed)) for door, call in calls.items()}, done=done)


Steps = Callable[[Kit, int], Ways]


@dataclass(frozen=True, slots=True)
class Feature:
    steps: Steps
    label: str
    # The items of its large case; the small case has one.
    large: int
    needs_worker: bool


FEATURES: dict[str, Feature] = {}


def feature(label: str, large: int, *, needs_worker: bool = False) -> Callable[[Steps], Steps]:
    def register(steps: Steps) -> Steps:
        FEATURES[steps.__name__] = Feature(steps, label, large, needs_worker)
        return steps

    return register


def measure(queue: Queue, name: str, door: str, count: int, url: str, port: int) -> dict[str, Any]:
    """The doors that offer this case and, if `door` is one, the seconds that it took and Redis's CPU seconds."""
    with ExitStack() as cleanup:
        server = cleanup.enter_context(redis.Redis.from_url(url))
        ways = FEATURES[name].steps(Kit(queue, door, url, port, cleanup), count)
        answer: dict[str, Any] = {"doors": [each for each in DOORS if getattr(ways, each)]}
        if way := getattr(ways, door):
            cpu, start = cpu_seconds(server), time.monotonic()
            way()
            answer |= {"seconds": time.monotonic() - start, "redis": cpu_seconds(server) - cpu}
            if not ways.done():
                raise ValueError(f"{name} through {door} did not do its work")
        return answer
