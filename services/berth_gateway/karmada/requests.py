"""Karmada's requests as berth's questions. Whatever is malformed raises a FieldError."""

from collections.abc import Iterable

import msgspec
from google.protobuf.json_format import MessageToDict

from berth.bus.messages import CapacityQuestion, UnschedulableQuestion
from berth.core.model.constraints import UNCONSTRAINED, Constraints
from berth.core.model.quantities import Resources
from berth.core.model.selectors import selecting
from berth.core.model.workloads import Component, Container, Sizing, Workload
from berth.manifests.constraints import node_terms, tolerations
from berth.manifests.decoding import decode
from berth.manifests.errors import FieldError, at
from berth.manifests.podspec import NodeSelector, TolerationSpec
from berth.manifests.templates import check_replicas
from berth.manifests.values import amounts
from berth_gateway.karmada.wire import Message, parse

_MOST = 1000  # components of a workload, and assumed workloads


def sets(request: Message) -> CapacityQuestion:
    return CapacityQuestion(_workload(request.namespace, request.components), _assumed(request))


def replicas(request: Message) -> CapacityQuestion:
    needs = request.replicaRequirements
    workload = Workload(needs.namespace, "karmada", (_component("replica", 1, needs),))
    return CapacityQuestion(workload, _assumed(request))


def unschedulable(request: Message) -> UnschedulableQuestion:
    target = request.resource
    if (target.apiVersion.rpartition("/")[0], target.kind) != ("apps", "Deployment"):
        found = f"{target.apiVersion[:60]!r} {target.kind[:60]!r}"
        raise FieldError("resource", f"only an apps/v1 Deployment is supported, not {found}")
    if not (target.namespace and target.name):
        raise FieldError("resource", "needs a namespace and a name")
    return UnschedulableQuestion(target.namespace, target.name, max(0, request.unschedulableThreshold) / 1e9)


def _assumed(request: Message) -> tuple[Workload, ...]:
    found = []
    for index, assumed in _numbered(request.assumedWorkloads, "assumedWorkloads"):
        with at(f"assumedWorkloads[{index}]"):
            found.append(_workload(assumed.namespace, assumed.components))
    return tuple(found)


def _workload(namespace: str, written: Message) -> Workload:
    """berth tells components apart by name, and Karmada does not."""
    components: dict[str, Component] = {}
    for index, part in _numbered(written, "components"):
        name = part.name
        while not name or name in components:
            name += f"#{index}"
        with at(f"components[{index}]"):
            count = check_replicas(part.replicas, "replicas")
            components[name] = _component(name, count, part.replicaRequirements)
    return Workload(namespace, "karmada", tuple(components.values()))


def _numbered(items: Message, field: str) -> Iterable[tuple[int, Message]]:
    if len(items) > _MOST:
        raise FieldError(field, f"has {len(items)} entries; berth takes up to {_MOST}")
    return enumerate(items)


def _component(name: str, count: int, needs: Message) -> Component:
    with at("replicaRequirements"):
        sizing = _sizing(_requests(needs))
        with at("nodeClaim"):
            demands = _constraints(needs.nodeClaim) if needs.HasField("nodeClaim") else UNCONSTRAINED
    return Component(name, count, sizing, constraints=demands, priority_class=needs.priorityClassName)


def _sizing(requests: Resources) -> Sizing:
    """Karmada sends a pod's total request, and neither its containers nor its limits.

    As one container's, that would break rules on containers which the real pod meets. So it is the pod's own
    request, and also its limit, which can be no lower.
    """
    return Sizing(pod_requests=requests, pod_limits=requests) if requests else Sizing((Container(),))


def _requests(needs: Message) -> Resources:
    field = "resourceRequestBytes"
    new = {
        name: parse("Quantity", data, f"{field}.{name}") for name, data in needs.resourceRequestBytes.items()
    }
    texts = {name: quantity.string for name, quantity in (new or needs.resourceRequest).items()}
    return amounts(texts, field if new else "resourceRequest")


def _constraints(claim: Message) -> Constraints:
    affinity = claim.nodeAffinity if claim.HasField("nodeAffinity") else None
    if claim.nodeAffinityBytes:
        affinity = parse("NodeSelector", claim.nodeAffinityBytes, "nodeAffinityBytes")
    with at("nodeAffinity"):
        terms = None if affinity is None else node_terms(decode(_json(affinity), NodeSelector))
    new = [parse("Toleration", data, "tolerationsBytes") for data in claim.tolerationsBytes]
    with at("tolerations"):
        tolerated = tolerations(decode(_json(t), TolerationSpec) for t in new or claim.tolerations)
    return Constraints(selecting(claim.nodeSelector), terms, tolerations=tolerated)


def _json(message: Message) -> bytes:
    """A Kubernetes message as it stands in a manifest, for the readers to check."""
    return msgspec.json.encode(MessageToDict(message, always_print_fields_with_no_presence=True))
