"""`worker`: run jobs."""

from typing import Any

import click

from flexiq_redis.cli.command import command
from flexiq_redis.cli.flags import SIZE, complete_queue, count_option, duration_option
from flexiq_redis.cli.session import Session


@command(
    "worker",
    "worker --app tasks:queue",
    "worker --app tasks:queue --queues mail=3,default --processes 4",
    "worker -q thumbnails --exec './make-thumbnail.sh'",
)
@click.option("--app", metavar="MODULE:QUEUE", help="The Queue whose tasks to run, such as tasks:queue.")
@click.option("--exec", "command", metavar="COMMAND", help="Run this for each job, with the payload on standard input.")
@click.option(
    "-q",
    "--queues",
    "--queue",
    multiple=True,
    metavar="A,B=3",
    shell_complete=complete_queue,
    help="Queues, with optional weights. [default: those that the app's tasks name, and default]",
)
@count_option("--concurrency", "Jobs at a time in each process.", default=8, show_default=True)
@count_option("--processes", "Processes that run jobs.", default=1, show_default=True)
@duration_option("--lease", "How long the worker may be silent before its jobs go to another.", default="15s")
@duration_option("--grace", "How long running jobs have to finish after SIGTERM.", default="25s")
@count_option("--max-jobs-per-process", "Replace a process, isolated or not, after this many jobs.")
@click.option("--max-memory", type=SIZE, help="Replace a process when a job leaves it above this size, such as 500MB.")
@click.option("--burst", is_flag=True, help="Exit when the queues are empty.")
@click.option("--reload", is_flag=True, help="Restart gracefully when a source file of the app changes.")
@click.option("--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info")
@click.option("--log-format", type=click.Choice(["text", "json"]), help="[default: the app's own logging, else text]")
def worker(session: Session, app: str | None, queues: tuple[str, ...], reload: bool, **options: Any) -> None:
    """Run jobs, until stopped.

    SIGTERM, SIGHUP or Ctrl-C lets running jobs finish within the grace. A second one stops them at once.
    """
    session.app = app or session.app
    if session.app is None and options["command"] is None:
        raise click.UsageError("say what to run: --app tasks:queue, or --exec 'COMMAND'")
    if reload and (session.app is None or options["burst"]):
        raise click.UsageError("--reload needs --app, and cannot go with --burst")
    session.require_redis("a worker")
    options["log_format"] = options["log_format"] or ("json" if session.json else None)

    from flexiq_redis.api.consumer import read_weights
    from flexiq_redis.worker import Worker, WorkerConfig

    config = WorkerConfig(app=session.app, queues=read_weights(queues) or None, connection=session.settings, **options)
    if reload:
        from flexiq_redis.cli.commands.reload import Reloader

        return Reloader(config).run()
    Worker(config).run()
