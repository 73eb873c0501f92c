"""An operator's changes to jobs and dead letters."""

from collections.abc import Callable

from benchmarks.features.kit import Kit, Ways, feature, one_by_one

_MANY = 15_000


def _by_filter(kit: Kit, action: str, done: Callable[[], bool], **more: str) -> Ways:
    flags = [f"--{name}={value}" for name, value in more.items()]
    return Ways(
        python=lambda: kit.queue.jobs.change(action, task="idle", **more),
        cli=lambda: kit.cli("jobs", action, "--task", "idle", *flags),
        http=lambda: kit.http("POST", "/v1/jobs:change", action=action, task="idle", **more),
        done=done,
    )


def _bury(kit: Kit, count: int) -> None:
    kit.jobs(count)
    kit.queue.jobs.change("bury", all=True)


@feature("cancel by filter", _MANY)
def cancel(kit: Kit, count: int) -> Ways:
    kit.jobs(count)
    return _by_filter(kit, "cancel", lambda: kit.queue.stats().cancelled == count)


@feature("delete by filter", _MANY)
def delete(kit: Kit, count: int) -> Ways:
    kit.jobs(count)
    return _by_filter(kit, "delete", lambda: kit.queue.stats().pending == 0)


@feature("move by filter", _MANY)
def move(kit: Kit, count: int) -> Ways:
    kit.jobs(count)
    return _by_filter(kit, "move", lambda: kit.queue.stats("other").pending == count, to="other")


@feature("run delayed jobs now, by filter", _MANY)
def run_now(kit: Kit, count: int) -> Ways:
    kit.jobs(count, delay=3600)
    return _by_filter(kit, "run", lambda: kit.queue.stats().ready == count)


@feature("cancel by id", 5000)
def cancel_ids(kit: Kit, count: int) -> Ways:
    ids = [job.id for job in kit.jobs(count)]
    return Ways(
        python=lambda: kit.queue.jobs.cancel(*ids),
        cli=lambda: kit.cli("jobs", "cancel", *ids),
        http=lambda: kit.http("POST", "/v1/jobs:cancel", ids=ids),
        done=lambda: kit.queue.stats().cancelled == count,
    )


@feature("pause a queue", 500)
def pause(kit: Kit, count: int) -> Ways:
    return one_by_one(
        (f"name{n}" for n in range(count)),
        python=kit.queue.queues.pause,
        cli=lambda name: kit.cli("pause", name),
        http=lambda name: kit.http("POST", "/v1/queues:pause", queue=name),
    )


@feature("summarize dead letters", _MANY)
def dlq_summary(kit: Kit, count: int) -> Ways:
    _bury(kit, count)
    return Ways(
        python=kit.queue.dlq.summary,
        cli=lambda: kit.cli("dlq", "summary"),
        http=lambda: kit.http("GET", "/v1/dlq:summary"),
    )


@feature("replay dead letters by filter", _MANY)
def dlq_replay(kit: Kit, count: int) -> Ways:
    _bury(kit, count)
    return Ways(
        python=lambda: kit.queue.dlq.replay_all(task="idle"),
        cli=lambda: kit.cli("dlq", "replay", "--task", "idle"),
        http=lambda: kit.http("POST", "/v1/dlq:replayMatching", task="idle"),
        done=lambda: kit.queue.stats().pending == count,
    )


@feature("purge dead letters by filter", _MANY)
def dlq_purge(kit: Kit, count: int) -> Ways:
    _bury(kit, count)
    return Ways(
        python=lambda: kit.queue.dlq.purge(task="idle"),
        cli=lambda: kit.cli("dlq", "purge", "--task", "idle"),
        http=lambda: kit.http("POST", "/v1/dlq:purge", task="idle"),
        done=lambda: kit.queue.stats().dead == 0,
    )
