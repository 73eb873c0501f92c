"""`periodic`: schedules."""

from base64 import b64decode
from typing import Any

import click

from flexiq_redis.api.wire import Document, document
from flexiq_redis.cli.command import command, group
from flexiq_redis.cli.commands.enqueue import CallCommand, call_options, read_call
from flexiq_redis.cli.flags import count_option, duration_option, queue_option, retry_options, task_option
from flexiq_redis.cli.rendering.listing import jsonl_option, show_rows
from flexiq_redis.cli.rendering.output import Column, duration, note, print_fields, print_table, say
from flexiq_redis.cli.rendering.views import payload, print_job
from flexiq_redis.cli.session import Session

_COLUMNS: dict[str, Column] = {
    "name": "name",
    "task": "taskName",
    "queue": "queue",
    "cron": "cron",
    "timezone": "timezone",
    "paused": "paused",
    "next run": "nextRun",
    "last run": "lastRun",
}
_DETAILS: dict[str, Column] = {
    "fires": "fires",
    "payload": payload,
    "overlap": "overlap",
    "catch up": "catchUp",
    "priority": "priority",
    "max retries": "maxRetries",
    "timeout": duration("timeout"),
    "declared by": lambda one: one.get("app") and one["app"] + (", replaced by an operator" if one["edited"] else ""),
    "fired": "fired",
    "skipped": "skipped",
    "last tick skipped": "skipReason",
    "last job": "lastJobId",
}

periodic = group(
    "periodic",
    "Enqueue tasks on a schedule.",
    "periodic put nightly-report daily --task build_report --cron '0 0 2 * * *' --timezone Europe/Berlin",
    "periodic list",
)


def _warn(one: Document) -> None:
    if "problem" in one:
        note(f"note: {one['name']} is due, and waits: {one['problem']}")
    elif not (one["served"] or one["paused"]):
        whose = f" of the app {one['app']}" if "app" in one and not one["edited"] else ""
        note(f"note: no worker{whose} is running to fire {one['name']}")


def _print(answer: Document) -> None:
    print_table(_COLUMNS, [answer["periodicTask"]])


def _print_in_full(answer: Document) -> None:
    _print(answer)
    say("")
    print_fields(_DETAILS, answer["periodicTask"])
    if runs := answer["periodicTask"]["nextRuns"]:
        say("", "next runs:", *(f"  {run}" for run in runs))


@command(
    "put",
    "periodic put nightly-report daily --task build_report --cron '0 0 2 * * *' --timezone Europe/Berlin",
    "periodic put sync --task sync_accounts --cron '*/5 * * * *' --overlap skip",
    parent=periodic,
    cls=CallCommand,
)
@click.argument("name")
@call_options()
@click.option("-t", "--task", "task_name", required=True, metavar="TASK", help="The task to enqueue.")
@click.option("--cron", required=True, metavar="EXPR", help="Five fields, or six with seconds first.")
@click.option("--timezone", metavar="ZONE", help="An IANA name, such as Europe/Berlin. [default: UTC]")
@click.option("--overlap", type=click.Choice(["allow", "skip"]), help="skip: no tick while the last job is unfinished.")
@click.option("--catch-up/--no-catch-up", default=True, help="Whether missed ticks give one run. [default: they do]")
@queue_option("The queue. [default: the task's own]")
@count_option("--priority", "Higher runs first, from -1000 to 1000.")
@retry_options()
@duration_option("--timeout", "How long one attempt may run.")
@duration_option("--expires-in", "Cancel a job that has not started after this long.")
@duration_option("--result-ttl", "How long a job and its result are kept once it ends.")
@click.option("--concurrency-key", metavar="KEY", help="Keys take turns, and can be limited.")
def put(session: Session, **options: Any) -> None:
    """Create or replace a schedule. It never resumes a paused one.

    Each ARG and --kw value is read as for enqueue.
    """
    call = read_call(options.pop("args"), options.pop("kw"), options.pop("payload"))
    encoded = session.queue.codec.encode_call(call.get("args", ()), call.get("kwargs"))
    answer = session.call("periodic.put", payload=encoded, **options)
    session.show(answer, _print)
    _warn(answer["periodicTask"])


@command("list", "periodic list", "periodic list --queue billing", parent=periodic)
@queue_option()
@task_option()
@click.option("--all", is_flag=True, expose_value=False, help="The listing is always whole.")
@jsonl_option()
def list_schedules(session: Session, jsonl: bool, **filters: Any) -> None:
    """List schedules."""
    answer = session.call("periodic.list", **filters)
    show_rows(session, answer, "periodicTasks", _COLUMNS, jsonl)
    for one in answer["periodicTasks"]:
        if "problem" in one or "app" in one:
            _warn(one)


@command("show", "periodic show nightly-report", parent=periodic)
@click.argument("name")
@click.option("--payload", is_flag=True, expose_value=False, hidden=True)
def show(session: Session, name: str) -> None:
    """Show a schedule, with its arguments and next runs."""
    from flexiq_redis.api.answers import readable_call

    answer = session.call("periodic.show", name=name)
    one = answer["periodicTask"]
    one |= document(**readable_call(session.queue.codec, b64decode(one["payload"])))  # a server may lack the key
    session.show(answer, _print_in_full)
    _warn(one)


@command("pause", "periodic pause nightly-report", parent=periodic)
@click.argument("name")
def pause(session: Session, name: str) -> None:
    """Stop a schedule from firing."""
    session.show(session.call("periodic.pause", name=name), _print)


@command("resume", "periodic resume nightly-report", parent=periodic)
@click.argument("name")
def resume(session: Session, name: str) -> None:
    """Let a schedule fire again, from its next tick."""
    session.show(session.call("periodic.resume", name=name), _print)


@command("trigger", "periodic trigger nightly-report", parent=periodic)
@click.argument("name")
def trigger(session: Session, name: str) -> None:
    """Enqueue one run now, without moving the schedule."""
    session.show(session.call("periodic.trigger", name=name), print_job)


@command("delete", "periodic delete nightly-report", parent=periodic)
@click.argument("name")
def delete(session: Session, name: str) -> None:
    """Delete a schedule."""
    answer = session.call("periodic.delete", name=name)
    session.show(answer, lambda _: say(f"deleted {name}"))
    if app := answer["periodicTask"].get("app"):
        note(f"note: the app {app} declares it, so it returns with that app's next release unless it leaves the code")
