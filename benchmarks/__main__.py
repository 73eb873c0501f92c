"""`python -m benchmarks`: measure, print Markdown, and write results.json, results.md and chart.svg."""

import contextlib
import itertools
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import click

from benchmarks import chart, envs, report
from benchmarks.bench import Bench, Effort
from benchmarks.processes import private_server
from benchmarks.results import Results
from benchmarks.scenarios import SCENARIOS, Scenario
from benchmarks.systems import BEFORE, OURS, SYSTEMS, add_before

_VARIANTS = list(dict.fromkeys(variant for scenario in SCENARIOS.values() for variant in scenario.variants))


def _some_of(known: Collection[str]) -> Callable[[click.Context, click.Parameter, str | None], list[str]]:
    def parse(context: click.Context, parameter: click.Parameter, text: str | None) -> list[str]:
        asked = text.split(",") if text else known
        if unknown := [name for name in asked if name not in known]:
            raise click.BadParameter(f"no {', '.join(unknown)}; choose from {', '.join(known)}")
        return [name for name in known if name in asked]

    return parse


def _groups(scenario: Scenario, systems: list[str]) -> list[list[str]]:
    """The systems that take turns with each other, so that a drift in the machine's speed falls on all of them."""
    names = [name for name in systems if scenario.includes(SYSTEMS[name])]
    if scenario.peers is not None:
        return [names]
    return [[name for name in names if SYSTEMS[name].is_ours], *([name] for name in names if not SYSTEMS[name].is_ours)]


def _turns(scenario: Scenario, name: str, scratch: str, results: Results, effort: Effort) -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory(dir=scratch) as folder,
        private_server(Path(folder)) as server,
        contextlib.closing(Bench(SYSTEMS[name], server, Path(folder), results, effort)) as bench,
    ):
        yield from scenario.run(bench) or ()


def _run(scenario: Scenario, group: list[str], scratch: str, results: Results, effort: Effort) -> None:
    with contextlib.ExitStack() as stack:
        sides = [
            stack.enter_context(contextlib.closing(_turns(scenario, name, scratch, results, effort))) for name in group
        ]
        for _ in itertools.zip_longest(*sides):
            pass


@click.command()
@click.option("--systems", callback=_some_of(SYSTEMS), help=f"Some of {','.join(SYSTEMS)}.")
@click.option("--scenarios", callback=_some_of(SCENARIOS), help=f"Some of {','.join(SCENARIOS)}.")
@click.option(
    "--variants",
    callback=_some_of(_VARIANTS),
    help=f"Some of {', '.join(_VARIANTS)}. Scenarios with none of them are left out.",
)
@click.option(
    "--before",
    type=click.Path(exists=True, path_type=Path),
    help="Another checkout of flexiq-redis, or a Python that has it installed, to take turns with this one.",
)
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True, help="Repeats of each figure.")
@click.option("--seconds", type=click.FloatRange(0.1, 5), default=0.5, show_default=True, help="Length of a repeat.")
@click.option("--sustain", type=click.FloatRange(1, 300), default=60, show_default=True, help="Seconds of `sustained`.")
@click.option("--sustain-runs", type=click.IntRange(1), default=1, show_default=True, help="Repeats of `sustained`.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path(__file__).parent / ".out",
    help="Folder for the files.  [default: benchmarks/.out]",
)
def main(
    systems: list[str],
    scenarios: list[str],
    variants: list[str],
    before: Path | None,
    runs: int,
    seconds: float,
    sustain: float,
    sustain_runs: int,
    out: Path,
) -> None:
    """Measure flexiq-redis and its peers on private Redis servers."""
    if not shutil.which("redis-server"):
        raise click.ClickException("redis-server is not on PATH; install Redis first")
    for number in (signal.SIGTERM, signal.SIGHUP):  # Unwind, so that everything started is stopped.
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    if before:
        if before.is_dir() and not (before / "flexiq_redis").is_dir():
            raise click.BadParameter(
                f"{before} has no flexiq_redis folder; name a checkout or a Python", param_hint="--before"
            )
        add_before(before.absolute())
        systems.insert(OURS in systems, BEFORE)
    if variants != _VARIANTS:
        scenarios = [name for name in scenarios if set(variants) & set(SCENARIOS[name].variants)]
        if not scenarios:
            raise click.UsageError("none of those scenarios has any of those variants")
    systems = [name for name in systems if any(SCENARIOS[each].includes(SYSTEMS[name]) for each in scenarios)]
    effort = Effort(runs, seconds, sustain, sustain_runs, tuple(variants))
    out.mkdir(parents=True, exist_ok=True)
    results = Results()
    for name in systems:
        try:
            envs.prepare(SYSTEMS[name])
        except (OSError, subprocess.CalledProcessError) as error:
            results.failures[name] = dict.fromkeys(scenarios, f"could not be installed: {error}")
    installed = [name for name in systems if name not in results.failures]

    # In memory, so that writing a stamp never waits for a disk.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        with private_server(Path(scratch)) as server:
            machine = report.machine(server)
        durations = dict.fromkeys(scenarios, 0.0)
        for scenario in scenarios:
            for group in filter(None, _groups(SCENARIOS[scenario], installed)):
                start = time.monotonic()
                _run(SCENARIOS[scenario], group, scratch, results, effort)
                elapsed = time.monotonic() - start
                durations[scenario] += elapsed
                click.echo(f"{scenario}, {elapsed:.1f} s: {'; '.join(SYSTEMS[name].label for name in group)}", err=True)

    caption = (
        f"{machine['cores']} cores of {machine['cpu']}, "
        f"Redis {machine['redis']}, Python {machine['python']}; median of {runs} runs."
        + (f" Sustained: {sustain_runs} of {sustain:g} s." if "sustained" in scenarios else "")
    )
    about = {
        "date": datetime.now(UTC).date().isoformat(),
        "machine": machine,
        **asdict(effort),
        "durations": durations,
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
