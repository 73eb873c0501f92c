"""`/metrics`. The numbers live in Redis, so every server reports the same ones for the whole namespace."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from flexiq_redis.api.authorization import Access, Place
from flexiq_redis.model.reports import BUCKET_BOUNDS, Activity, Counts, Memory, WorkerInfo
from flexiq_redis.model.tokens import Scope
from flexiq_redis.server.http.login import credential
from flexiq_redis.server.http.messages import PRIVATE
from flexiq_redis.server.state import Server
from flexiq_redis.store import reports

_STATES = (
    *("ready", "throttled", "scheduled", "blocked", "aggregating"),
    *("running", "failed", "completed", "dead", "cancelled"),
)
_OUTCOMES = ("completed", "retried", "dead", "cancelled")
_LABELS = ("namespace", "queue")
_BOUNDS = [*map(str, BUCKET_BOUNDS[:-1]), "+Inf"]


@dataclass(frozen=True, slots=True)
class _Snapshot:
    namespace: str
    queues: Sequence[Counts]
    totals: Sequence[Activity]
    workers: Sequence[WorkerInfo]
    memory: Memory

    def collect(self) -> list[Metric]:
        return [*self._depths(), *self._activity(), *self._workers(), *self._memory()]

    def _depths(self) -> Iterator[Metric]:
        jobs = GaugeMetricFamily("flexiq_jobs", "Stored jobs, by state.", labels=(*_LABELS, "state"))
        age = GaugeMetricFamily("flexiq_oldest_ready_age_seconds", "Age of the oldest ready job.", labels=_LABELS)
        unserved = GaugeMetricFamily("flexiq_unserved_jobs", "Ready jobs that no worker can run.", labels=_LABELS)
        paused = GaugeMetricFamily("flexiq_queue_paused", "1 while the queue is paused.", labels=_LABELS)
        for row in self.queues:
            labels = (self.namespace, str(row.queue))
            for state in _STATES:
                jobs.add_metric((*labels, state), getattr(row, state))
            age.add_metric(labels, row.oldest_ready.total_seconds() if row.oldest_ready else 0)
            unserved.add_metric(labels, row.unserved)
            paused.add_metric(labels, row.paused)
        yield from (jobs, age, unserved, paused)

    def _activity(self) -> Iterator[Metric]:
        outcomes = CounterMetricFamily("flexiq_outcomes", "Jobs ended or retried.", labels=(*_LABELS, "outcome"))
        waits = HistogramMetricFamily("flexiq_wait_seconds", "Time from falling due to starting.", labels=_LABELS)
        runs = HistogramMetricFamily("flexiq_run_seconds", "Time that an attempt took.", labels=_LABELS)
        for row in self.totals:
            labels = (self.namespace, row.queue)
            for outcome in _OUTCOMES:
                outcomes.add_metric((*labels, outcome), getattr(row, outcome))
            waits.add_metric(labels, list(zip(_BOUNDS, accumulate(row.wait_buckets), strict=True)), row.wait_seconds)
            runs.add_metric(labels, list(zip(_BOUNDS, accumulate(row.run_buckets), strict=True)), row.run_seconds)
        yield from (outcomes, waits, runs)

    def _workers(self) -> Iterator[Metric]:
        workers = GaugeMetricFamily("flexiq_workers", "Live workers.", labels=("namespace", "status"))
        draining = sum(worker.draining for worker in self.workers)
        workers.add_metric((self.namespace, "active"), len(self.workers) - draining)
        workers.add_metric((self.namespace, "draining"), draining)
        slots = GaugeMetricFamily("flexiq_worker_slots", "Jobs that workers can run at once.", labels=("namespace",))
        slots.add_metric((self.namespace,), sum(worker.concurrency * worker.processes for worker in self.workers))
        yield from (workers, slots)

    def _memory(self) -> Iterator[Metric]:
        for name, meaning, value in (
            ("flexiq_retained_bytes", "Finished jobs that count against the budget.", self.memory.kept),
            ("flexiq_redis_full", "1 while workers find Redis out of memory.", self.memory.overrun > 0),
            ("flexiq_held_back_tasks", "Tasks that are not claimed until Redis has room.", len(self.memory.held_back)),
        ):
            gauge = GaugeMetricFamily(name, meaning, labels=("namespace",))
            gauge.add_metric((self.namespace,), value)
            yield gauge


def routes(server: Server) -> list[BaseRoute]:
    async def metrics(request: Request) -> Response:
        access = Access.of(await server.authenticate(credential(request)), [Scope.INSPECT])
        if access.narrowed:
            raise access.denial(Place())
        queue = server.queue
        counts, totals, workers = await queue.queues.alist(), await queue.queues.atotals(), await queue.workers.alist()
        memory = await queue.core.transport.arun(reports.memory())
        text = generate_latest(_Snapshot(queue.namespace, counts, totals, workers, memory))
        return Response(text, headers=PRIVATE, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return [Route("/metrics", metrics)]
