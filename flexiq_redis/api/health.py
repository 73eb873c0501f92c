"""Redis itself: whether it can keep jobs, and where they live."""

from dataclasses import dataclass
from typing import Annotated

from flexiq_redis.api.registry import NoParams, Scope, operation
from flexiq_redis.api.wire import Document, document
from flexiq_redis.client.queue import Queue
from flexiq_redis.model.health import Finding, Node
from flexiq_redis.store.plan import Plan


@dataclass(frozen=True, slots=True, kw_only=True)
class Namespaces:
    namespaces: Annotated[tuple[str, ...], "Namespaces to place besides this one, whether or not they exist."] = ()
    search: Annotated[bool, "Also search the primaries for namespaces, for up to two seconds each."] = False


def _finding(finding: Finding) -> Document:
    level = f"LEVEL_{finding.level.name}"
    return document(check=finding.check, level=level, message=finding.message, remedy=finding.remedy)


def _node(node: Node) -> Document:
    return document(
        address=node.address,
        role=f"NODE_ROLE_{node.role.name}",
        health=f"NODE_HEALTH_{node.health.name}",
        slots=[{"first": first, "last": last} for first, last in node.slots],
    )


@operation("health.doctor", "GET", "/v1/doctor", Scope.INSPECT)
def doctor(queue: Queue, params: NoParams) -> Plan[Document]:
    """Check Redis's settings, the rights of its user, and that waiting jobs have workers."""
    diagnosis = yield from queue.plan_doctor()
    return {"healthy": diagnosis.healthy, "findings": [_finding(finding) for finding in diagnosis.findings]}


@operation("health.cluster", "GET", "/v1/cluster", Scope.ADMIN)
def cluster(queue: Queue, params: Namespaces) -> Plan[Document]:
    """List Redis's nodes, and the one that each namespace lives on."""
    status = yield from queue.plan_cluster_status(params.namespaces, search=params.search)
    return document(
        kind=f"TOPOLOGY_{status.kind.upper()}",
        nodes=[_node(node) for node in status.nodes],
        namespaces=[document(name=place.namespace, slot=place.slot, node=place.node) for place in status.namespaces],
        complete=status.complete,
    )
