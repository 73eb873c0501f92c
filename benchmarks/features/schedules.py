"""Operating schedules. No worker runs, so none of them fires."""

from benchmarks.features.kit import Kit, Ways, feature, one_by_one

_CRON = "0 2 * * *"


def _put(kit: Kit, count: int) -> None:
    for n in range(count):
        kit.queue.schedules.put(f"name{n}", "idle", _CRON)


@feature("create a schedule", 100)
def schedule_put(kit: Kit, count: int) -> Ways:
    return one_by_one(
        (f"name{n}" for n in range(count)),
        python=lambda name: kit.queue.schedules.put(name, "idle", _CRON),
        cli=lambda name: kit.cli("periodic", "put", name, "--task", "idle", "--cron", _CRON),
        http=lambda name: kit.http("PUT", f"/v1/periodic/{name}", taskName="idle", cron=_CRON),
    )


@feature("list schedules", 1000)
def schedule_list(kit: Kit, count: int) -> Ways:
    _put(kit, count)
    return Ways(
        python=kit.queue.schedules.list,
        cli=lambda: kit.cli("periodic", "list"),
        http=lambda: kit.http("GET", "/v1/periodic"),
    )


@feature("trigger a schedule", 100)
def schedule_trigger(kit: Kit, count: int) -> Ways:
    _put(kit, 1)
    return one_by_one(
        ["name0"] * count,
        python=kit.queue.schedules.trigger,
        cli=lambda name: kit.cli("periodic", "trigger", name),
        http=lambda name: kit.http("POST", f"/v1/periodic/{name}/trigger"),
        done=lambda: kit.queue.stats().pending == count,
    )
