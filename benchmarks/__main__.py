"""`python -m benchmarks`: measure, print Markdown, and write results.json, results.md and chart.svg."""

import contextlib
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from pathlib import Path

import click

from benchmarks import chart, envs, report
from benchmarks.bench import Bench
from benchmarks.processes import private_server
from benchmarks.results import Results
from benchmarks.scenarios import SCENARIOS
from benchmarks.systems import OURS, SYSTEMS


def _some_of(known: Collection[str]) -> Callable[[click.Context, click.Parameter, str | None], list[str]]:
    def parse(context: click.Context, parameter: click.Parameter, text: str | None) -> list[str]:
        asked = text.split(",") if text else known
        if unknown := [name for name in asked if name not in known]:
            raise click.BadParameter(f"no {', '.join(unknown)}; choose from {', '.join(known)}")
        return [name for name in known if name in asked]

    return parse


def _turns(scenarios: list[str], systems: list[str]) -> list[tuple[str, str]]:
    """Scenario by scenario, so that figures which are compared are close in time on a machine whose speed drifts."""
    return [
        (scenario, system)
        for scenario in scenarios
        for system in systems
        if system == OURS or not SCENARIOS[scenario].ours_only
    ]


@click.command()
@click.option("--systems", callback=_some_of(SYSTEMS), help=f"Some of {','.join(SYSTEMS)}.")
@click.option("--scenarios", callback=_some_of(SCENARIOS), help=f"Some of {','.join(SCENARIOS)}.")
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True, help="Repeats of each figure.")
@click.option("--seconds", type=click.FloatRange(0.1, 5), default=0.5, show_default=True, help="Length of a repeat.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path(__file__).parent / ".out",
    help="Folder for the files.  [default: benchmarks/.out]",
)
def main(systems: list[str], scenarios: list[str], runs: int, seconds: float, out: Path) -> None:
    """Measure flexiq-redis and its peers on one private Redis."""
    if not shutil.which("redis-server"):
        raise click.ClickException("redis-server is not on PATH; install Redis first")
    for number in (signal.SIGTERM, signal.SIGHUP):  # Unwind, so that everything started is stopped.
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    out.mkdir(parents=True, exist_ok=True)
    results = Results()
    for name in systems:
        try:
            envs.prepare(SYSTEMS[name])
        except (OSError, subprocess.CalledProcessError) as error:
            results.failures[name] = dict.fromkeys(scenarios, f"could not be installed: {error}")
    installed = [name for name in systems if name not in results.failures]

    # In memory, so that writing a stamp never waits for a disk.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch, private_server(Path(scratch)) as server:
        machine = report.machine(server)
        for scenario, name in _turns(scenarios, installed):
            start = time.monotonic()
            with (
                tempfile.TemporaryDirectory(dir=scratch) as folder,
                contextlib.closing(Bench(SYSTEMS[name], server, Path(folder), results, runs, seconds)) as bench,
            ):
                SCENARIOS[scenario].run(bench)
            click.echo(f"{SYSTEMS[name].label}: {scenario}, {time.monotonic() - start:.1f} s", err=True)

    caption = (
        f"{machine['cores']} cores of {machine['cpu']}, "
        f"Redis {machine['redis']}, Python {machine['python']}; median of {runs} runs."
    )
    about = {
        "date": datetime.now(UTC).date().isoformat(),
        "machine": machine,
        "runs": runs,
        "seconds": seconds,
    }
    tables = f"{caption}\n\n{report.markdown(results, systems, scenarios)}"
    (out / "results.json").write_text(json.dumps(about | report.document(results, systems), indent=1) + "\n")
    (out / "results.md").write_text(tables, encoding="utf-8")
    (out / "chart.svg").write_text(chart.svg(results, caption), encoding="utf-8")
    click.echo(tables)
    if OURS in results.failures:
        sys.exit(1)


if __name__ == "__main__":
    main()
