"""How long an enqueue through a server takes while that server carries 1,000 event streams of a drain."""

import contextlib
import multiprocessing
import resource
import selectors
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.synchronize import Event
from statistics import median

from benchmarks.bench import DEADLINE, Bench, Setup
from benchmarks.scenarios.http import exchange, request
from benchmarks.systems import Profile
from flexiq_redis import Queue

COLUMNS = {
    "idle": "Idle",
    "drain": "During the drain",
    "loaded": "With 1,000 streams of it",
    "worst": "The slowest of those",
    "ratio": "Times idle",
}
VARIANTS = {"noop": "No-op jobs, which keep Redis busy", "io": "Jobs of 10 ms of I/O, 100 at once"}
# Each drain's task, worker, and jobs for a second of `--seconds`.
_DRAINS = {"noop": ("noop_sync", Setup(), 300_000), "io": ("io", Setup(Profile.IO), 40_000)}
_STREAMS = 1000
_TOKENS = 100
_PAUSE = 0.005


def _new_tokens(queue: Queue, count: int, scope: str) -> list[str]:
    return [queue.tokens.create("bench", scope).secret for _ in range(count)]


def _read_streams(port: int, secrets: Sequence[str], opened: Event) -> None:
    selector, buffer = selectors.DefaultSelector(), bytearray(1 << 18)
    for number in range(_STREAMS):
        sock = socket.create_connection(("127.0.0.1", port))
        head = f"GET /v1/events HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {secrets[number % len(secrets)]}"
        sock.sendall(f"{head}\r\n\r\n".encode())
        if not sock.recv(4096).startswith(b"HTTP/1.1 200"):
            return
        selector.register(sock, selectors.EVENT_READ, sock)
    opened.set()
    while all(key.data.recv_into(buffer) for key, _ in selector.select()):
        pass


@contextlib.contextmanager
def _streams(port: int, secrets: Sequence[str]) -> Iterator[None]:
    """Another process reads them as fast as it can."""
    context = multiprocessing.get_context("fork")
    reader = context.Process(target=_read_streams, args=(port, secrets, opened := context.Event()))
    reader.start()
    try:
        if not opened.wait(DEADLINE):
            raise TimeoutError("the streams did not open")
        yield
        if not reader.is_alive():
            raise ConnectionError("the server closed a stream")
    finally:
        reader.kill()
        reader.join()


def _enqueues(port: int, message: bytes, until: Callable[[], object]) -> list[float]:
    """The time of each, in ms."""
    times: list[float] = []
    with socket.create_connection(("127.0.0.1", port), DEADLINE) as sock:
        while not (times and until()):
            time.sleep(_PAUSE)
            start = time.monotonic()
            exchange(sock, message)
            times.append((time.monotonic() - start) * 1000)
    return times


def _during_drain(bench: Bench, setup: Setup, port: int, message: bytes, slots: range) -> list[float]:
    bench.start_worker(setup)
    bench.stamps.wait_for(slots[:1], DEADLINE)
    give_up = time.monotonic() + DEADLINE
    times = _enqueues(port, message, lambda: bench.stamps.times[slots[-1]] or time.monotonic() > give_up)
    bench.stop_worker()
    return times


def _measure(bench: Bench, port: int, variant: str, *, streams: bool) -> None:
    task, setup, jobs = _DRAINS[variant]
    bench.reset()
    slots = bench.stamps.reserve(round(jobs * bench.seconds))
    bench.fill(slots, tasks=[task])
    message = request("/v1/jobs", 1, bench.call(_new_tokens, count=1, scope="produce")[0], queue="unserved")
    if not streams:
        return bench.record(f"streams.{variant}.drain", median(_during_drain(bench, setup, port, message, slots)))
    end = time.monotonic() + 2 * bench.seconds
    idle = median(_enqueues(port, message, lambda: time.monotonic() > end))
    with _streams(port, bench.call(_new_tokens, count=_TOKENS, scope="read")):
        times = _during_drain(bench, setup, port, message, slots)
    bench.record(f"streams.{variant}.idle", idle)
    bench.record(f"streams.{variant}.loaded", median(times))
    bench.record(f"streams.{variant}.worst", max(times))
    bench.record(f"streams.{variant}.ratio", median(times) / idle)


def run(bench: Bench) -> None:
    files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, 2 * _STREAMS), most))
    for variant in (name for name in VARIANTS if name in bench.effort.variants):
        with bench.measuring(f"streams.{variant}"), bench.serving() as port:
            for _ in range(bench.runs):
                _measure(bench, port, variant, streams=False)
                _measure(bench, port, variant, streams=True)
