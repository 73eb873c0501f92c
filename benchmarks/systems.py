"""Who is measured, at which versions and with which settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

OURS = "flexiq-redis"
BEFORE = "before"
FLOOR = "floor"
NODE = "bullmq-node"
IO_CONCURRENCY = 100
# A system that can bound its outcomes by amount keeps about this many. Any other keeps each for this long.
KEPT_JOBS = 50_000
KEPT_SECONDS = 5

Settings = Mapping[str, object]


class Profile(StrEnum):
    """What a worker or a producer is set up for. A peer may use different settings for each."""

    DRAIN = "drain"
    IO = "io"
    REMOTE = "remote"
    START = "start"
    RESULT = "result"
    THROTTLED = "throttled"
    TRACED = "traced"
    SUSTAINED = "sustained"
    EIGHT_SLOTS = "eight-slots"
    THOUSAND_SLOTS = "thousand-slots"


@dataclass(frozen=True, slots=True)
class System:
    name: str
    label: str
    # The kinds of task it runs, the one it runs best first.
    styles: tuple[str, ...]
    # Whether, as set up here, a job outlives the worker that was running it.
    acknowledges: bool
    # Whether, as set up here, it stores the outcome of a drained job.
    keeps_results: bool
    packages: tuple[str, ...] = ()
    settings: Settings = field(default_factory=dict)
    changes: Mapping[Profile, Settings] = field(default_factory=dict)
    # For flexiq-redis alone: a Python other than this one, and the folder to import the library from.
    python: str = ""
    checkout: str = ""

    @property
    def is_ours(self) -> bool:
        return self.name in (OURS, BEFORE)

    def settings_for(self, profile: Profile) -> Settings:
        return {**self.settings, **self.changes.get(profile, {})}


def _for_latency(settings: Settings) -> dict[Profile, Settings]:
    return {Profile.START: settings, Profile.RESULT: settings}


_REDIS = ("redis==8.2.1", "hiredis==3.5.0")
_UVLOOP = "uvloop==0.24.0"
_SLOTS = {Profile.EIGHT_SLOTS: {"concurrency": 8}, Profile.THOUSAND_SLOTS: {"concurrency": 1000}}
_KEEP_BY_AGE = {"traced": True, "kept_seconds": KEPT_SECONDS}
_KEEP_BY_COUNT = {"traced": True, "removeOnComplete": KEPT_JOBS}

_ALL = [
    System(
        OURS,
        "flexiq-redis",
        ("sync", "async"),
        acknowledges=True,
        keeps_results=True,
        changes={
            Profile.IO: {"concurrency": IO_CONCURRENCY},
            Profile.THROTTLED: {"rate_limit": "1/h"},
            Profile.TRACED: {"traced": True},
            Profile.SUSTAINED: {"traced": True},
            **_SLOTS,
        },
        checkout=str(Path(__file__).parent.parent),
    ),
    System(
        "celery",
        "Celery",
        ("sync",),
        acknowledges=True,
        keeps_results=False,
        packages=("celery==5.7.0", "kombu==5.7.0", "packaging==26.3", *_REDIS),
        settings={"pool": "solo", "task_acks_late": True, "worker_prefetch_multiplier": 64},
        changes={
            Profile.IO: {
                "pool": "threads",
                "worker_concurrency": IO_CONCURRENCY,
                "worker_prefetch_multiplier": 0,
            },
            Profile.SUSTAINED: _KEEP_BY_AGE,
        },
    ),
    System(
        "dramatiq",
        "Dramatiq",
        ("sync", "async"),
        acknowledges=True,
        keeps_results=False,
        packages=("dramatiq==2.2.1", *_REDIS),
        settings={"worker_threads": 8, "queue_prefetch": 512, "worker_timeout": 10},
        changes={
            Profile.IO: {"worker_threads": IO_CONCURRENCY},
            Profile.SUSTAINED: _KEEP_BY_AGE,
            **_for_latency({"worker_threads": 1, "worker_timeout": 1}),
        },
    ),
    System(
        "rq",
        "RQ",
        ("sync", "async"),
        acknowledges=True,
        keeps_results=False,
        packages=("rq==3.1.0", *_REDIS),
        settings={"result_ttl": 0},
    ),
    System(
        "huey",
        "Huey",
        ("sync",),
        acknowledges=False,
        keeps_results=False,
        packages=("huey==3.6.0", *_REDIS),
        settings={"workers": 2, "notify_result": True},
        changes={Profile.IO: {"workers": IO_CONCURRENCY}, Profile.REMOTE: {"workers": 32}},
    ),
    System(
        "arq",
        "arq",
        ("async",),
        acknowledges=True,
        keeps_results=False,
        packages=("arq==0.28.0", "redis==5.3.1", "hiredis==3.5.0", _UVLOOP),
        settings={"max_jobs": IO_CONCURRENCY, "poll_delay": 0},
    ),
    System(
        "saq",
        "SAQ",
        ("async", "sync"),
        acknowledges=True,
        keeps_results=False,
        packages=("saq==0.26.4", "typing-extensions==4.16.0", *_REDIS, _UVLOOP),
        settings={"concurrency": 32},
        changes={Profile.IO: {"concurrency": IO_CONCURRENCY}},
    ),
    System(
        "taskiq",
        "Taskiq",
        ("async", "sync"),
        acknowledges=True,
        keeps_results=False,
        packages=("taskiq==0.13.0", "taskiq-redis==1.2.4", "orjson==3.13.0", *_REDIS, _UVLOOP),
        settings={
            "broker": "stream",
            "result_backend": False,
            "max-async-tasks": IO_CONCURRENCY,
            "max-prefetch": 100,
        },
        changes={
            Profile.RESULT: {"result_backend": True},
            Profile.SUSTAINED: {"result_backend": True, "maxlen": KEPT_JOBS, **_KEEP_BY_AGE},
        },
    ),
    System(
        "streaq",
        "streaq",
        ("async", "sync"),
        acknowledges=True,
        keeps_results=False,
        packages=("streaq==7.2.0", "coredis==6.9.0", _UVLOOP),
        settings={"concurrency": 16, "prefetch": 400},
        changes={Profile.IO: {"concurrency": IO_CONCURRENCY}},
    ),
    System(
        "flexiq",
        "FlexiQ",
        ("async", "sync"),
        acknowledges=True,
        keeps_results=True,
        packages=("flexiq==2.1.0",),
        settings={
            "workers": 32,
            "async_concurrency": IO_CONCURRENCY,
            "push_dispatch": False,
            "scheduler_batch_size": 64,
            "scheduler_poll_interval_ms": 1,
        },
        changes={Profile.IO: {"workers": IO_CONCURRENCY}, **_for_latency({"push_dispatch": True})},
    ),
    System(
        "bullmq",
        "BullMQ (Python)",
        ("async",),
        acknowledges=True,
        keeps_results=False,
        packages=("bullmq==3.4.4", *_REDIS, _UVLOOP),
        settings={"concurrency": 64, "pool": True, "removeOnComplete": True},
        changes={
            Profile.IO: {"concurrency": IO_CONCURRENCY},
            Profile.SUSTAINED: _KEEP_BY_COUNT,
            **_for_latency({"concurrency": 8}),
        },
    ),
    System(
        NODE,
        "BullMQ (Node)",
        ("async",),
        acknowledges=True,
        keeps_results=False,
        packages=("bullmq@6.9.0", "ioredis@6.2.0"),
        settings={"concurrency": IO_CONCURRENCY, "removeOnComplete": True, "stamp_flush_ms": 3},
        changes={
            Profile.SUSTAINED: {**_KEEP_BY_COUNT, "stamp_flush_ms": 50},
            **_SLOTS,
            **_for_latency({"stamp_flush_ms": 50}),
        },
    ),
    System(FLOOR, "Bare LPUSH/BLPOP", ("sync",), acknowledges=False, keeps_results=False),
]
SYSTEMS = {system.name: system for system in _ALL}


def add_before(place: Path) -> None:
    """Add another flexiq-redis: a checkout, run by its own .venv if it has one, or a Python that has it installed."""
    python, checkout = (place / ".venv/bin/python", str(place)) if place.is_dir() else (place, "")
    SYSTEMS[BEFORE] = replace(
        SYSTEMS[OURS],
        name=BEFORE,
        label="flexiq-redis, before",
        python=str(python) if python.exists() else "",
        checkout=checkout,
    )
