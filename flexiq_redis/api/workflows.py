"""Workflows and their runs.

A value appears twice: encoded (`encodedInput`, `encodedOutput`), and as JSON if this process can open it.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any

from flexiq_redis.api.enqueue import accept_encoded
from flexiq_redis.api.registry import READERS, NoParams, Scope, operation, relay
from flexiq_redis.api.wire import Document, document
from flexiq_redis.client.queue import Queue
from flexiq_redis.model.codec import Codec
from flexiq_redis.model.errors import InvalidRequest, KeyMissing, ResultTimeout, UndecodablePayload
from flexiq_redis.model.workflow import TERMINALS, RunEvent, RunInfo, Step, Visit, Workflow
from flexiq_redis.store.plan import Plan
from flexiq_redis.workflows.machine import route

Encoded = Annotated[bytes | None, "The value, already encoded and perhaps sealed, in place of data"]


@dataclass(frozen=True, slots=True, kw_only=True)
class NewWorkflow:
    definition: Annotated[str, "The YAML text"]


@dataclass(frozen=True, slots=True, kw_only=True)
class OneWorkflow:
    name: str
    version: Annotated[str | None, "By default, the one created last"] = None


@dataclass(frozen=True, slots=True, kw_only=True)
class NewRun(OneWorkflow):
    data: Any = None
    encoded_data: Encoded = None
    idempotency_key: Annotated[str | None, "While its run is stored, the same key returns that run"] = None


@dataclass(frozen=True, slots=True, kw_only=True)
class OneRun:
    id: str


@dataclass(frozen=True, slots=True, kw_only=True)
class RunStatusParams(OneRun):
    outputs: Annotated[bool, "Include each step's output"] = False
    wait: Annotated[timedelta | None, "Wait up to this long for it to end"] = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Signal(OneRun):
    name: str
    data: Any = None
    encoded_data: Encoded = None


@dataclass(frozen=True, slots=True, kw_only=True)
class RunListing:
    workflow: str | None = None
    status: Annotated[str | None, "running, waiting, completed, failed, cancelled or timed_out"] = None
    limit: int = 50
    page_token: str | None = None


def _body(codec: Codec, params: NewRun | Signal) -> bytes:
    if params.encoded_data is None:
        return codec.encode_value(params.data)
    if params.data is not None:
        raise InvalidRequest("give either encodedData or data")
    return accept_encoded(codec, params.encoded_data, is_call=False)


def value_fields(codec: Codec, name: str, data: bytes | None) -> Document:
    found = document(**{f"encoded_{name}": data or None})
    with suppress(KeyMissing, UndecodablePayload):
        if data is not None:
            found[name] = codec.readable_value(data)
    return found


def _step_document(step: Step) -> Document:
    unlisted = ["failure", *(["timeout"] if step.kind != "signal" or step.timeout_ms else [])]
    retry = step.retry
    return document(
        name=step.name,
        kind=step.kind,
        target=step.target,
        transitions=dict(step.transitions),
        default_transitions={way: route(step, way) for way in unlisted if way not in step.transitions},
        input_mapping=step.input_mapping,
        timeout=timedelta(milliseconds=step.timeout_ms) if step.timeout_ms else None,
        retry=retry
        and document(
            max_attempts=retry.max_attempts,
            backoff=retry.backoff,
            jitter=retry.jitter,
            initial_delay=timedelta(milliseconds=retry.initial_delay_ms),
            max_delay=timedelta(milliseconds=retry.max_delay_ms),
        ),
    )


def workflow_document(workflow: Workflow) -> Document:
    """`terminals` has flo's own and the declared ones, so that every transition's target is in the document."""
    return document(
        name=workflow.name,
        version=workflow.version,
        description=workflow.description,
        start=workflow.start,
        steps=[_step_document(step) for step in workflow.steps.values()],
        terminals={name: f"RUN_STATUS_{status.name}" for name, status in {**TERMINALS, **workflow.terminals}.items()},
    )


def event_document(event: RunEvent) -> Document:
    return document(
        at=event.at,
        run_id=event.run_id,
        type=f"RUN_EVENT_{event.type.upper()}",
        step=event.step,
        detail=event.detail,
        next=event.next,
        job_id=event.job_id,
        child_id=event.child_id,
        error=event.error,
    )


def _visit_document(codec: Codec, visit: Visit) -> Document:
    return document(
        name=visit.step,
        state=f"STEP_STATE_{visit.state.upper()}",
        outcome=visit.outcome,
        next=visit.next,
        attempts=visit.attempts,
        started_at=visit.started_at,
        completed_at=visit.finished_at,
        deadline=visit.deadline,
        job_id=visit.job_id,
        child_id=visit.child_id,
        error=visit.error,
    ) | value_fields(codec, "output", visit.output)


def run_document(codec: Codec, run: RunInfo) -> Document:
    summary = document(
        id=run.id,
        workflow=run.workflow,
        version=run.version,
        status=f"RUN_STATUS_{run.status.name}",
        step=run.step,
        terminal=run.terminal,
        error=run.error,
        problem=run.problem,
        parent_id=run.parent_id,
        created_at=run.created_at,
        completed_at=run.finished_at,
        kept_signals=run.kept_signals,
    )
    if run.definition is None:
        return summary
    return (
        summary
        | value_fields(codec, "input", run.input)
        | value_fields(codec, "output", run.output)
        | document(
            steps=[_visit_document(codec, visit) for visit in run.steps.values()],
            history=[event_document(event) for event in run.history],
            definition=workflow_document(run.definition),
        )
    )


@operation("workflows.create", "POST", "/v1/workflows", Scope.ADMIN, changes=True)
def create(queue: Queue, params: NewWorkflow) -> Plan[Document]:
    """Check and store a version of a workflow. Storing the same one again changes nothing."""
    return {"workflow": workflow_document((yield from queue.workflows.plan_create(params.definition)))}


@operation("workflows.definitions", "GET", "/v1/workflows", *READERS)
def definitions(queue: Queue, params: NoParams) -> Plan[Document]:
    """List workflows and their versions."""
    found = yield from queue.workflows.plan_definitions()
    return {"workflows": [document(name=one.name, newest=one.newest, versions=one.versions) for one in found]}


@operation("workflows.get", "GET", "/v1/workflows/{name}", *READERS)
def get(queue: Queue, params: OneWorkflow) -> Plan[Document]:
    """Read a workflow's definition."""
    return {"workflow": workflow_document((yield from queue.workflows.plan_get(params.name, version=params.version)))}


@operation("workflows.start", "POST", "/v1/workflows/{name}/runs", Scope.PRODUCE)
def start(queue: Queue, params: NewRun) -> Plan[Document]:
    """Start a run."""
    body = _body(queue.codec, params)
    run = yield from queue.workflows.plan_start_encoded(params.name, body, params.version, params.idempotency_key)
    return document(run=run_document(queue.codec, (yield from run.plan_info())), deduplicated=run.deduplicated)


@operation("workflows.status", "GET", "/v1/runs/{id}", *READERS)
def status(queue: Queue, params: RunStatusParams) -> Plan[Document]:
    """Read a run: its definition, each step's state, and its history."""
    run = queue.workflows.run(params.id)
    if params.wait:
        with suppress(ResultTimeout):
            yield from run.plan_join(params.wait)
    return {"run": run_document(queue.codec, (yield from run.plan_info(outputs=params.outputs)))}


@operation("workflows.signal", "POST", "/v1/runs/{id}/signal", Scope.PRODUCE, Scope.ADMIN, changes=True)
def signal(queue: Queue, params: Signal) -> Plan[Document]:
    """Send a run a signal. One that comes early is kept for the step that waits for it."""
    run = yield from queue.workflows.run(params.id).plan_signal_encoded(params.name, _body(queue.codec, params))
    return {"run": run_document(queue.codec, run)}


@operation("workflows.cancel", "POST", "/v1/runs/{id}/cancel", Scope.PRODUCE, Scope.ADMIN, changes=True)
def cancel(queue: Queue, params: OneRun) -> Plan[Document]:
    """Cancel a run, and its step's job or run. One that has ended is left as it is."""
    return {"run": run_document(queue.codec, (yield from queue.workflows.plan_cancel(params.id)))}


@operation("workflows.list", "GET", "/v1/runs", *READERS)
def list_runs(queue: Queue, params: RunListing) -> Plan[Document]:
    """List runs, newest first."""
    page = yield from queue.workflows.plan_list(
        workflow=params.workflow, status=params.status, limit=params.limit, page_token=params.page_token
    )
    return document(runs=[run_document(queue.codec, run) for run in page.items], next_page_token=page.next_token)


@operation("workflows.follow", "GET", "/v1/runs/{id}/events", *READERS, streams=True)
def follow(queue: Queue, params: OneRun) -> Plan[None]:
    """Follow a run: its history, then each event, until it has ended. A document with `notice` is a heartbeat."""
    events = queue.workflows.run(params.id).plan_watch(None, emit=True, heartbeats=True)
    return relay(events, lambda event: event_document(event) if event else {"notice": "idle"})
