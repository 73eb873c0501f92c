"""Chains, groups and chords. A flow is jobs and the edges between them, so it advances inside Redis."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from flexiq_redis.client.core import Core, sync_and_async
from flexiq_redis.client.job import Job, await_ends, deadline_in, failure
from flexiq_redis.client.producer import Producer
from flexiq_redis.model.errors import FlexiqError, InvalidRequest, JobNotFound, RedisUnavailable
from flexiq_redis.model.job import JobStatus
from flexiq_redis.model.names import BUILT_IN
from flexiq_redis.model.units import Duration
from flexiq_redis.store import enqueue, jobs
from flexiq_redis.store.enqueue import Draft
from flexiq_redis.store.plan import Plan
from flexiq_redis.store.templates import Template

COLLECT = BUILT_IN + "collect"
"""The built-in task that turns a group's results into one list, where a single job must stand for it."""
_GATE = BUILT_IN + "gate"
_GATE_MS = 600_000


@dataclass(frozen=True, slots=True)
class _Output:
    """The jobs at the end of a part of a flow: one, or (`many`) those whose results make a list."""

    ids: Sequence[str] = ()
    many: bool = False
    empty: bool = False
    """The list is empty, and `ids` only says what to wait for."""


class _Layout:
    """A flow's jobs, each after those it waits for."""

    def __init__(self, producer: Producer) -> None:
        self.producer = producer
        self.drafts: list[Draft] = []
        self.links: list[tuple[str, Sequence[str]]] = []

    def add(self, step: "Signature", after: _Output) -> _Output:
        template, args = step.template, step.args
        if step.takes_input and after.empty:
            args = ([], *args)
        if after.ids:
            takes = {"inputs": "list" if after.many else "one"} if step.takes_input and not after.empty else {}
            template = template.extend({"depends_on": after.ids[: jobs.STEP]}, takes)
        draft = self.producer.draft(template, args, step.kwargs, fed="inputs" in template.extras)
        self.drafts.append(draft)
        self.links += [(draft[1], after.ids[i : i + jobs.STEP]) for i in range(jobs.STEP, len(after.ids), jobs.STEP)]
        return _Output([draft[1]])

    def single(self, output: _Output) -> _Output:
        if not output.many:
            return output
        template = Template({"task": COLLECT, "follow": True})
        return self.add(Signature(self.producer, template, (), {}, takes_input=True), output)


class Flow(ABC):
    """Something that can be submitted, or be a part of a larger flow. `a | b` is `chain(a, b)`."""

    @abstractmethod
    def _lay_out(self, layout: _Layout, after: _Output) -> _Output: ...

    @abstractmethod
    def _find_producer(self) -> Producer | None: ...

    def __or__(self, other: "Flow") -> "Flow":
        return chain(self, other)

    def _producer(self) -> Producer:
        if (producer := self._find_producer()) is None:
            raise InvalidRequest("a flow needs at least one step")
        return producer

    @property
    def core(self) -> Core:
        return self._producer().core

    def plan_submit(self) -> Plan["FlowHandle"]:
        """Enqueues the whole flow. Either all of it runs, or none."""
        layout = _Layout(self._producer())
        output = self._lay_out(layout, _Output())
        drafts = layout.drafts
        small = len(drafts) <= enqueue.MAX_JOBS and sum(draft[0].edges for draft in drafts) <= enqueue.MAX_EDGES
        if small and not layout.links:
            yield from layout.producer.write(drafts, atomic=True)
        else:
            yield from _submit_behind_gate(layout, self.core)
        return FlowHandle(self.core, [draft[1] for draft in drafts], output)

    delay, adelay = sync_and_async(plan_submit)


def _submit_behind_gate(layout: _Layout, core: Core) -> Plan[None]:
    producer, queue = layout.producer, layout.drafts[0][0].run.get("queue", "default")
    gate = producer.draft(Template({"task": _GATE, "queue": queue, "expires": _GATE_MS}, {"waiting": 1}), (), None)
    roots = {id(shape): shape for shape, _, _ in layout.drafts if not shape.edges}
    gated = {key: shape.extend({"depends_on": [gate[1]]}) for key, shape in roots.items()}
    drafts = [
        gate,
        *((gated.get(id(shape), shape), job_id, payload) for shape, job_id, payload in layout.drafts),
    ]
    try:
        for chunk in enqueue.chunks(drafts):
            yield from producer.write(chunk, atomic=True)
        for job_id, parents in layout.links:
            yield from enqueue.link(job_id, parents)
    except FlexiqError as error:
        if not isinstance(error, RedisUnavailable):
            yield from jobs.operate("cancel", [gate[1]], core.codec, reason="the flow could not be submitted")
        raise
    yield from enqueue.open_gate(gate[1])


class Signature(Flow):
    """One call of a task, as a step."""

    def __init__(
        self,
        producer: Producer,
        template: Template,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        *,
        takes_input: bool,
    ) -> None:
        if template.edges or "debounce" in template.extras or template.sending.patience:
            raise InvalidRequest("depends_on, debounce and wait_for_room cannot be used in a flow")
        self._own_producer = producer
        self.template = template
        self.args = args
        self.kwargs = kwargs
        self.takes_input = takes_input

    def _lay_out(self, layout: _Layout, after: _Output) -> _Output:
        if self._own_producer is not layout.producer:
            raise InvalidRequest("the steps of a flow must all belong to one Queue")
        return layout.add(self, after)

    def _find_producer(self) -> Producer:
        return self._own_producer


class _Composite(Flow):
    def __init__(self, parts: Sequence[Flow | Iterable[Flow]]) -> None:
        self.parts: list[Flow] = []
        for part in parts:
            for flow in part if isinstance(part, Iterable) else [part]:
                if not isinstance(flow, Flow):
                    raise InvalidRequest(f"a flow is made of steps such as task.s(…), not {flow!r:.80}")
                # Flattened, as `a | b | c | …` would otherwise nest as deep as it is long.
                self.parts += flow.parts if isinstance(self, _Chain) and isinstance(flow, _Chain) else [flow]

    def _find_producer(self) -> Producer | None:
        return next(filter(None, (part._find_producer() for part in self.parts)), None)


class _Chain(_Composite):
    def _lay_out(self, layout: _Layout, after: _Output) -> _Output:
        for part in self.parts:
            after = part._lay_out(layout, after)
        return after


class _Group(_Composite):
    def _lay_out(self, layout: _Layout, after: _Output) -> _Output:
        if not self.parts:
            return _Output(after.ids, many=True, empty=True)
        if len(after.ids) > 1:
            after = layout.single(after)
        return _Output([layout.single(part._lay_out(layout, after)).ids[0] for part in self.parts], many=True)


def chain(*steps: Flow | Iterable[Flow]) -> Flow:
    """One after another, each given the result of the one before."""
    flow = _Chain(steps)
    if not flow.parts:
        raise InvalidRequest("a chain needs at least one step")
    return flow


def group(*members: Flow | Iterable[Flow]) -> Flow:
    """Side by side. Its result is the list of theirs, in order."""
    return _Group(members)


def chord(members: Flow | Iterable[Flow], body: Flow) -> Flow:
    """A group, and then `body` with the list of its results."""
    return chain(members if isinstance(members, _Group) else group(members), body)


class FlowHandle:
    def __init__(self, core: Core, job_ids: Sequence[str], output: _Output) -> None:
        self.core = core
        self._job_ids = job_ids
        self._output = output

    @property
    def id(self) -> str:
        """The id of its last job, from which another process can get the result of a chain or chord."""
        return self._job_ids[-1]

    @property
    def jobs(self) -> list[Job[Any]]:
        return [Job(self.core, job_id) for job_id in self._job_ids]

    def plan_result(self, timeout: Duration | None = None) -> Plan[Any]:
        """Waits for the last step. If an earlier one died, raises that one's JobFailed."""
        core, deadline, values = self.core, deadline_in(timeout), []
        if not self._output.ids:
            return []
        for job in (yield from await_ends(core, self._output.ids, deadline, result=True, brief=True)):
            if job.status is not JobStatus.COMPLETE:
                with suppress(JobNotFound):
                    if job.cause and (root := (yield from jobs.read(job.cause, core.codec))).status is JobStatus.DEAD:
                        job = root
                raise (yield from failure(core, job))
            values.append(core.codec.decode_value(job.result or b"", whole=False))
        return [] if self._output.empty else values if self._output.many else values[0]

    def plan_cancel(self, *, force: bool = False) -> Plan[None]:
        """Cancels every step that has not ended."""
        yield from jobs.operate("cancel", self._job_ids[::-1], self.core.codec, force=force, brief=True)

    result, aresult = sync_and_async(plan_result)
    cancel, acancel = sync_and_async(plan_cancel)
