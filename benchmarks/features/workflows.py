"""Actions and workflows."""

import json
from typing import Any

from benchmarks.features.kit import WAIT, Kit, Ways, feature, one_by_one

_STEP = {"run": "@actions/step", "input_mapping": [1]}


def _define(kit: Kit, name: str, steps: list[dict[str, Any]]) -> str:
    """These steps one after another. JSON is YAML too."""
    names = [*(f"step{n}" for n in range(len(steps))), "flo.Completed"]
    linked = {names[n]: {**step, "transitions": {"success": names[n + 1]}} for n, step in enumerate(steps)}
    definition = {"kind": "Workflow", "name": name, "version": "1", "start": names[0], "steps": linked}
    kit.queue.workflows.create(json.dumps(definition, indent=1))
    return name


def _run_to_end(kit: Kit, workflows: list[str]) -> Ways:
    def over_http(name: str) -> None:
        run = kit.http("POST", f"/v1/workflows/{name}/runs")["run"]
        kit.http("GET", f"/v1/runs/{run['id']}?wait=20s")

    return one_by_one(
        workflows,
        python=lambda name: kit.queue.workflows.start(name).result(timeout=WAIT),
        cli=lambda name: kit.cli("workflows", "start", name, "--wait"),
        http=over_http,
        done=lambda: not kit.queue.workflows.list(status="running").items,
    )


def _waiting_runs(kit: Kit, count: int) -> list[str]:
    name = _define(kit, "waits", [{"wait_for_signal": {"type": "go"}}])
    return [kit.queue.workflows.start(name).id for _ in range(count)]


@feature("invoke an action", 200)
def action(kit: Kit, count: int) -> Ways:
    kit.queue.actions.register("idle")
    return one_by_one(
        range(count),
        python=lambda n: kit.queue.actions.invoke("idle", [n]),
        cli=lambda n: kit.cli("actions", "invoke", "idle", [n]),
        http=lambda n: kit.http("POST", "/v1/actions/idle/invoke", data=[n]),
        done=lambda: kit.queue.stats().pending == count,
    )


@feature("run a workflow of one step to its end", 50, needs_worker=True)
def workflow_runs(kit: Kit, count: int) -> Ways:
    return _run_to_end(kit, [_define(kit, "short", [_STEP])] * count)


@feature("a long workflow, for each step", 300, needs_worker=True)
def workflow_steps(kit: Kit, count: int) -> Ways:
    return _run_to_end(kit, [_define(kit, f"long{count}", [_STEP] * count)])


@feature("signal a waiting run", 100)
def workflow_signal(kit: Kit, count: int) -> Ways:
    return one_by_one(
        _waiting_runs(kit, count),
        python=lambda run: kit.queue.workflows.signal(run, "go"),
        cli=lambda run: kit.cli("workflows", "signal", run, "go"),
        http=lambda run: kit.http("POST", f"/v1/runs/{run}/signal", name="go"),
    )


@feature("list workflow runs", 1000)
def workflow_list(kit: Kit, count: int) -> Ways:
    _waiting_runs(kit, count)
    return Ways(
        python=lambda: kit.queue.workflows.list(limit=count),
        cli=lambda: kit.cli("workflows", "list", "--limit", count),
        http=lambda: kit.http("GET", f"/v1/runs?limit={count}"),
    )
