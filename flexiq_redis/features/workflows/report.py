"""What a reader sees of a run."""

from dataclasses import replace
from datetime import datetime

from flexiq_redis.features.workflows import catalogue, plans
from flexiq_redis.features.workflows.plans import Reading, Snapshot
from flexiq_redis.features.workflows.values import RunEvent, RunInfo, RunStatus, Visit
from flexiq_redis.model.codec import Codec
from flexiq_redis.model.units import from_ms
from flexiq_redis.store.plan import Fields, Plan
from flexiq_redis.store.text import unpack_summary


def _instant(ms: int | None) -> datetime | None:
    return from_ms(ms) if ms else None


def _error(stored: Fields, codec: Codec) -> str | None:
    return unpack_summary(stored["error"], codec) if "error" in stored else None


def event(run_id: str, stored: Fields, codec: Codec) -> RunEvent:
    return RunEvent(
        at=from_ms(stored["at"]),
        run_id=run_id,
        type=stored["type"],
        step=stored.get("step"),
        detail=stored.get("detail", ""),
        next=stored.get("next"),
        job_id=stored.get("job"),
        child_id=stored.get("child"),
        error=_error(stored, codec),
    )


def _visit(stored: Fields, output: bytes | None, codec: Codec) -> Visit:
    return Visit(
        step=stored["step"],
        state=stored["state"],
        outcome=stored.get("outcome"),
        next=stored.get("next"),
        attempts=stored["attempts"],
        started_at=from_ms(stored["started"]),
        finished_at=_instant(stored.get("finished")),
        deadline=_instant(stored.get("deadline")),
        job_id=stored.get("job"),
        child_id=stored.get("child"),
        error=_error(stored, codec),
        output=output if "finished" in stored else None,
    )


def summary(run: Snapshot, codec: Codec) -> RunInfo:
    return RunInfo(
        id=run.id,
        workflow=run.workflow,
        version=run.version,
        status=RunStatus(run.status),
        step=run.step,
        terminal=run.state.get("terminal"),
        error=_error(run.state, codec),
        parent_id=run.parent,
        created_at=from_ms(run.created),
        finished_at=_instant(run.finished),
        kept_signals=tuple(signal["type"] for signal in run.signals),
    )


def whole(reading: Reading, codec: Codec, *, outputs: bool) -> Plan[RunInfo]:
    run, visits = reading.run, {visit["step"]: visit for visit in reading.visits}
    workflow = yield from catalogue.load(run.digest)
    last = run.step if run.finished else None
    wanted = [plans.output_of(step) for step in visits if outputs or step == last]
    found = yield from plans.values(run.id, wanted)
    return replace(
        summary(run, codec),
        definition=workflow,
        steps={
            name: _visit(visits[name], found.get(plans.output_of(name)), codec) if name in visits else Visit(step=name)
            for name in workflow.steps
        },
        history=tuple(event(run.id, stored, codec) for stored in reading.events),
        problem=reading.problem,
        input=run.input,
        output=found.get(plans.output_of(last)) if last else None,
    )
