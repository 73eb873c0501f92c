"""The measurements of `bench`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from math import ceil
from statistics import median
from threading import Thread
from time import monotonic, sleep

from flexiq_redis.api.wire import Document, document
from flexiq_redis.cli.commands import bench_tasks
from flexiq_redis.cli.commands.bench_tasks import noop, queue, stamp
from flexiq_redis.cli.signals import undisturbed
from flexiq_redis.client.settings import Settings
from flexiq_redis.model.errors import FlexiqError, RedisFull, RedisRefused
from flexiq_redis.store import scratch
from flexiq_redis.transport.probe import vitals
from flexiq_redis.worker import Worker, WorkerConfig

_MOST_JOBS = 200_000
_FEWEST_JOBS = 2000
_JOB_BYTES = 1000
"""An allowance for a job through its whole life, with its events."""
_SCRIPT_BYTES = 8_000_000
"""For the scripts and their Lua heap, which Redis 8 counts against maxmemory."""
_CHUNK = 5000
_PATIENCE_SECONDS = 60
_IDLE_SECONDS = 0.002
_BUFFERS = ("mem_clients_normal", "mem_total_replication_buffers", "mem_aof_buffer")


def room_for_jobs(info: Mapping[str, str]) -> int:
    """How many jobs fit in half of what is free, by Redis's INFO."""
    limit = int(info.get("maxmemory", 0)) or int(info.get("total_system_memory", 0))
    if not limit or "used_memory" not in info:
        return 5 * _FEWEST_JOBS
    # Nearer to the limit, other namespaces would start to trim their finished jobs.
    free = int(0.9 * limit) - int(info["used_memory"])
    if (jobs := (free - _SCRIPT_BYTES) // 2 // _JOB_BYTES) < _FEWEST_JOBS:
        raise RedisFull(
            f"Redis has too little free memory to measure safely: {max(free, 0) / 1e6:.1f} MB below 90% of its "
            f"limit, where {(_SCRIPT_BYTES + 2 * _FEWEST_JOBS * _JOB_BYTES) / 1e6:g} MB is needed"
        )
    return min(jobs, _MOST_JOBS)


def _data_bytes() -> int | None:
    info = vitals(queue.core.transport).info
    if "used_memory" not in info:
        return None
    return int(info["used_memory"]) - sum(int(info.get(name, 0)) for name in _BUFFERS)


def _rate(jobs: int, began: float) -> Document:
    return document(jobs=jobs, per_second=round(jobs / (monotonic() - began)))


def _percentiles(seconds: list[float]) -> Document:
    ordered = sorted(seconds)
    ranks = {f"p{p}Ms": round(1000 * ordered[ceil(len(ordered) * p / 100) - 1], 3) for p in (50, 90, 99)}
    return {"jobs": len(ordered), **ranks}


def _enqueue_singly(most: int, seconds: float) -> Document:
    sent, began = 0, monotonic()
    while not sent or (sent < most and monotonic() < began + seconds):
        noop.delay(sent)
        sent += 1
    return _rate(sent, began)


def _enqueue_in_bulk(most: int, seconds: float) -> Document:
    sent, began = 0, monotonic()
    while not sent or (sent < most and monotonic() < began + seconds):
        sent += len(queue.enqueue_many(noop, [(n,) for n in range(sent, min(sent + _CHUNK, most))]))
    return _rate(sent, began)


def _latency(most: int, seconds: float) -> Document:
    starts: list[float] = []
    results: list[float] = []
    began = monotonic()
    while not starts or (len(starts) < most and monotonic() < began + seconds):
        sleep(_IDLE_SECONDS)
        sent = monotonic()
        started = stamp.delay().result(_PATIENCE_SECONDS)
        results.append(monotonic() - sent)
        starts.append(started - sent)
    return document(enqueue_to_start=_percentiles(starts), enqueue_to_result=_percentiles(results))


def _drain(jobs: int, seconds: float) -> Document:
    began = monotonic()
    queue.tasks.resume(noop.name)
    while True:
        sleep(0.02)
        counts = next(row for row in queue.queues.by_task() if row.task == noop.name)
        # Counted by what is left, as retention may already have trimmed some that finished.
        done, spent = jobs - counts.pending - counts.running, monotonic() - began
        if done == jobs or (done and spent >= seconds):
            return _rate(done, began)
        if not done and spent > _PATIENCE_SECONDS:
            raise FlexiqError(f"the worker finished no job in {_PATIENCE_SECONDS} s")


@contextmanager
def _scratch_namespace(settings: Settings) -> Iterator[Settings]:
    settings = replace(settings, namespace=scratch.new_name())
    queue.core.reconfigure(settings)
    try:
        queue.core.transport.run(scratch.check_removable())
    except RedisRefused as error:
        error.add_note("bench needs a Redis user that may use the namespaces scratch-* and run SCAN")
        raise
    try:
        yield settings
    finally:
        with undisturbed():
            try:
                queue.core.transport.run(scratch.remove())
            except FlexiqError as error:
                error.add_note(f"these keys could not be removed: {queue.core.transport.keys.prefix}*")
                raise
            finally:
                queue.close()


@contextmanager
def _worker(config: WorkerConfig) -> Iterator[None]:
    """The supervisor runs on a thread here, and its child is the process that runs the jobs."""
    worker = Worker(config)
    running = Thread(target=worker.run)
    try:
        with undisturbed():
            running.start()
        stamp.delay().result(_PATIENCE_SECONDS)
        yield
    finally:
        with undisturbed():
            worker.stop()
            running.join()


def measure(connection: Settings, seconds: float, tell: Callable[[str], None]) -> Document:
    """Each of the four stages takes about `seconds` at most. Nothing is left in Redis, however it ends."""
    with _scratch_namespace(connection) as settings:
        server = vitals(queue.core.transport)
        room = room_for_jobs(server.info)
        round_trip = median(vitals(queue.core.transport).round_trip for _ in range(9))
        tell(f"Measuring {queue.core.target.where} with up to {room:,} jobs, in the namespace {settings.namespace}")
        # Pausing parks the backlog, so that the drain is timed without the worker's start.
        queue.tasks.pause(noop.name)
        noop.delay(0)
        singly = _enqueue_singly(room // 4, seconds)
        before = _data_bytes()
        bulk = _enqueue_in_bulk(room * 7 // 10, seconds)
        after = _data_bytes()
        grown = None if before is None or after is None or after <= before else after - before
        config = WorkerConfig(app=f"{bench_tasks.__name__}:queue", grace=2, log_level="error", connection=settings)
        with _worker(config):
            latency = _latency(room // 20, seconds)
            drain = _drain(1 + singly["jobs"] + bulk["jobs"], seconds)
        version = server.info.get("valkey_version") or server.info.get("redis_version")
        return document(
            server=queue.core.target.where,
            server_version=version,
            round_trip_ms=round(1000 * round_trip, 3),
            enqueue_one=singly,
            enqueue_bulk=bulk,
            drain=drain | {"concurrency": config.concurrency},
            **latency,
            bytes_per_pending_job=grown and round(grown / bulk["jobs"]),
        )
