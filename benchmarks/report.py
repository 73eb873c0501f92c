"""A run as Markdown and as JSON."""

import os
import platform
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from benchmarks.processes import Server
from benchmarks.results import Results
from benchmarks.scenarios import SCENARIOS, Scenario
from benchmarks.systems import BEFORE, OURS, SYSTEMS
from benchmarks.targets import TARGETS, Verdict, judge


def number(value: float) -> str:
    """Three significant digits: the runs do not agree on more."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:.{1 if abs(rounded) >= 10 else 2}f}"


def machine(server: Server) -> dict[str, object]:
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in cpuinfo if line.startswith("model name"))
    return {
        "cpu": next(models, platform.machine()),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30),
        "os": f"{platform.system()} {platform.release()}",
        "python": platform.python_version(),
        "node": subprocess.check_output(["node", "-v"], text=True).strip() if shutil.which("node") else None,
        "redis": server.info("server")["redis_version"],
    }


def document(results: Results, systems: Sequence[str]) -> dict[str, object]:
    own = [f"{name}=={version(name)}" for name in (OURS, "redis", "hiredis")]
    return {
        "systems": {
            name: {
                **{key: value for key, value in asdict(SYSTEMS[name]).items() if key not in ("python", "checkout")},
                "packages": SYSTEMS[name].packages or own,
                "medians": {metric: results.median(name, metric) for metric in results.runs.get(name, {})},
                "runs": results.runs.get(name, {}),
                "failures": results.failures.get(name, {}),
            }
            for name in systems
        },
        "targets": [asdict(judge(target, results)) for target in TARGETS],
    }


def _table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]], align: str = "--:") -> str:
    rule = ["---", *[align] * (len(headings) - 1)]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in [headings, rule, *rows])


def _cell(results: Results, system: str, metric: str) -> str:
    if (value := results.median(system, metric)) is not None:
        return number(value)
    return "failed" if results.failed(system, metric) else "n/a"


def _measured(verdict: Verdict) -> str:
    return "" if verdict.measured is None else f"{number(verdict.measured)} {verdict.unit} {verdict.against}".strip()


def _targets(results: Results, with_before: bool) -> str:
    rows = [
        [
            target.text,
            *([_measured(judge(target, results, BEFORE))] if with_before else []),
            _measured(verdict),
            "met" if verdict.met else "**missed**",
        ]
        for target in TARGETS
        if (verdict := judge(target, results)).measured is not None
    ]
    if not rows:
        return ""
    table = _table("Targets", ["Target", *(["Before"] if with_before else []), "Measured", ""], rows, "---")
    return table + (f"\n{len(TARGETS) - len(rows)} more were not measured.\n" if len(rows) < len(TARGETS) else "")


def _variant_rows(results: Results, name: str, scenario: Scenario, systems: Sequence[str]) -> list[list[str]]:
    def cost(variant: str) -> float:
        return max((results.median(OURS, f"{name}.{variant}.{column}") or 0 for column in scenario.worst_of), default=0)

    rows = []
    for variant in sorted(scenario.variants, key=cost, reverse=True):
        for system in systems:
            cells = [_cell(results, system, f"{name}.{variant}.{column}") for column in scenario.columns]
            if set(cells) != {"n/a"}:
                label = f"`{variant}`: {scenario.variants[variant]}"
                rows.append([label if system == OURS else f"`{variant}` on {SYSTEMS[system].label}", *cells])
    return rows


def markdown(results: Results, systems: Sequence[str], scenarios: Sequence[str]) -> str:
    answer = {True: "yes", False: "no"}
    rows = [[s.label, answer[s.acknowledges], answer[s.keeps_results]] for s in map(SYSTEMS.__getitem__, systems)]
    parts = [_table("As set up here", ["", "Acknowledges jobs", "Keeps a drain's results"], rows, "---")]
    for name in scenarios:
        scenario = SCENARIOS[name]
        entrants = [system for system in systems if scenario.includes(SYSTEMS[system])]
        if scenario.variants:
            rows = _variant_rows(results, name, scenario, entrants)
        else:
            rows = [
                [SYSTEMS[each].label, *(_cell(results, each, metric) for metric in scenario.columns)]
                for each in entrants
            ]
        if rows:
            parts.append(_table(scenario.title, ["", *scenario.columns.values()], rows))
    if OURS in systems:
        parts.append(_targets(results, BEFORE in systems))
    if results.failures:
        rows = [
            [SYSTEMS[name].label, where, reason.replace("|", "\\|")]
            for name, failures in results.failures.items()
            for where, reason in failures.items()
        ]
        parts.append(_table("Failures", ["", "In", "Reason"], rows, "---"))
    return "\n".join(parts)
