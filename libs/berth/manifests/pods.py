"""A Pod object as a record."""

from sys import intern

from msgspec import field
from msgspec.json import encode
from msgspec.structs import replace

from berth.core.model.base import Value
from berth.core.model.constraints import UNCONSTRAINED, Constraints
from berth.core.model.pods import Phase, Pod
from berth.core.model.quantities import Resources, largest
from berth.core.model.selectors import Labels
from berth.core.model.workloads import Sizing, Workload
from berth.manifests import marks
from berth.manifests.constraints import constraints
from berth.manifests.decoding import Quantities, Schema
from berth.manifests.dialects.membership import belonging
from berth.manifests.dialects.settings import OptionalQueue
from berth.manifests.errors import at
from berth.manifests.joining import Member
from berth.manifests.objects import Condition, Manifest, Meta
from berth.manifests.podspec import PodSpec, PodTemplate, ResourceRequirements
from berth.manifests.sharing import Shared
from berth.manifests.templates import component, sizing
from berth.manifests.values import amounts, timestamp
from berth.manifests.workloads.gangs import POD_GROUP_KEYS, pod_group_id, spark_run

_CRITICAL_PRIORITY = 2_000_000_000
_CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")
_LARGEST_REQUEST = 2**54  # more than any node is taken to have, and sums of it stay within 64 bits
_LONGEST_GRACE = 2**31

_REQUESTS: Shared[Resources] = Shared()
_CONSTRAINTS: Shared[Constraints] = Shared()
_LABELS: Shared[Labels] = Shared()


class _ContainerStatus(Schema):
    name: str = ""
    allocated_resources: Quantities | None = None
    resources: ResourceRequirements | None = None


class _Condition(Condition):
    last_transition_time: str | None = None


class _Status(Schema):
    phase: str = ""
    start_time: str = ""
    conditions: tuple[_Condition, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()
    allocated_resources: Quantities = {}
    resize: str = ""


class _Pod(Schema):
    spec: PodSpec
    status: _Status = field(default_factory=_Status)


def read(manifest: Manifest) -> tuple[Value, ...]:
    body, meta = manifest.decode(_Pod), manifest.meta
    spec, group = body.spec, meta.first(POD_GROUP_KEYS)[1]
    member, minimum = belonging(meta, group, spec.group)
    queue = marks.queue(meta) or ("default" if spec.scheduler_name == "volcano" else "")
    pod = Pod(
        intern(meta.namespace),
        meta.name,
        _requests(spec, body.status),
        node=intern(spec.node_name),
        phase=_phase(meta, body.status),
        labels=_LABELS.get(encode(meta.labels), lambda: meta.labels),
        constraints=_constraints(spec, meta.labels),
        uid=meta.uid,
        created=meta.created,
        started=timestamp(body.status.start_time, "status.startTime"),
        grace=min(max(0, spec.termination_grace_period_seconds), _LONGEST_GRACE),
        priority=spec.priority,
        priority_class=intern(spec.priority_class_name),
        preemptible=marks.preemptible(meta),
        may_preempt=spec.preemption_policy != "Never",
        critical=_is_critical(meta, spec),
        gates=tuple([gate.name for gate in spec.scheduling_gates]),
        scheduler=intern(spec.scheduler_name),
        owner=intern(meta.owner),
        evicted_at=marks.evicted_at(meta),
        queue=intern(queue),
        job=intern(member.job),
        role=intern(member.role),
        essential=member.essential,
        minimum=minimum,
        within=marks.within(meta) or member.within,
        linked=marks.linked(meta),
        release=marks.release(meta),
        unschedulable=None if spec.node_name else _unschedulable(body.status),
    )
    facts: tuple[Value, ...] = (pod,)
    if group:
        facts += (Member(intern(pod_group_id(meta.namespace, group)), pod.job),)
    if pod.essential and (run := spark_run(pod)):
        facts += (Member(run, pod.job),)
    if queue and queue == meta.labels.get(marks.KOORDINATOR_QUOTA):
        facts += (OptionalQueue(pod.queue),)
    return facts


def occupant(manifest: Manifest) -> Pod:
    """Only the room that a pod takes, for one whose labels or annotations cannot be read. Never a victim."""
    meta = manifest.meta
    bare = Meta(meta.name, namespace=meta.namespace, uid=meta.uid, deletion_timestamp=meta.deletion_timestamp)
    pod = read(replace(manifest, meta=bare))[0]
    assert isinstance(pod, Pod)
    demands = _constraints(manifest.decode(_Pod).spec, meta.labels)
    return replace(pod, labels=meta.labels, constraints=demands, queue="", critical=True)


def workload(manifest: Manifest) -> Workload:
    meta = manifest.meta
    only = component(meta.name, 1, PodTemplate(meta, manifest.decode(_Pod).spec))
    return Workload(meta.namespace, meta.name, (only,), "Pod")


def _phase(meta: Meta, status: _Status) -> Phase:
    if status.phase == "Succeeded":
        return "succeeded"
    if status.phase == "Failed":
        return "failed"
    return "terminating" if meta.deletion_timestamp else "active"


def _unschedulable(status: _Status) -> float | None:
    for c in status.conditions:
        if (c.type, c.status.lower(), c.reason) == ("PodScheduled", "false", "Unschedulable"):
            return timestamp(c.last_transition_time or "", "status.conditions.lastTransitionTime")
    return None


def _is_critical(meta: Meta, spec: PodSpec) -> bool:
    controller = meta.controller
    return (
        (spec.priority or 0) >= _CRITICAL_PRIORITY
        or spec.priority_class_name in _CRITICAL_CLASSES
        or meta.namespace == "kube-system"
        or "kubernetes.io/config.mirror" in meta.annotations
        or (controller is not None and controller.kind in ("DaemonSet", "Node"))
    )


def _constraints(spec: PodSpec, labels: Labels) -> Constraints:
    def make() -> Constraints:
        with at("spec"):
            found = constraints(spec, labels)
        return UNCONSTRAINED if found == UNCONSTRAINED else _CONSTRAINTS.get(found, lambda: found)

    volumes = [v for v in spec.volumes if v.persistent_volume_claim or v.ephemeral or v.is_disk]
    ports = [(c.ports, c.restart_policy) for c in spec.init_containers], [c.ports for c in spec.containers]
    neighbours = spec.affinity, spec.topology_spread_constraints
    nodes = spec.node_selector, spec.tolerations, spec.host_network, spec.resource_claims
    return _CONSTRAINTS.get(encode((nodes, neighbours, any(neighbours) and labels, ports, volumes)), make)


def _requests(spec: PodSpec, status: _Status) -> Resources:
    statuses = status.init_container_statuses + status.container_statuses
    refused = status.resize == "Infeasible" or any(c.reason == "Infeasible" for c in status.conditions)
    whole = status.allocated_resources if spec.resources else {}

    def make() -> Resources:
        with at("spec"):
            asked = sizing(spec)
        sizes = [_resized(asked, statuses, applied=applied).requests() for applied in (False, True)]
        sizes += [amounts(whole, "status.allocatedResources"), {} if refused else asked.requests()]
        found = {r: min(amount, _LARGEST_REQUEST) for r, amount in sorted(largest(sizes).items()) if amount}
        return _REQUESTS.get(tuple(found.items()), lambda: found)

    written = spec.containers, spec.init_containers, spec.resources, spec.overhead
    return _REQUESTS.get(encode((written, statuses, refused, whole)), make)


def _resized(asked: Sizing, statuses: tuple[_ContainerStatus, ...], *, applied: bool) -> Sizing:
    """The sizes that the kubelet has set aside, or those that it has applied, where it reports them."""
    reported = {}
    for status in statuses:
        in_force = status.resources.requests if applied and status.resources else None
        if held := in_force or status.allocated_resources:
            reported[status.name] = amounts(held, f"status.containerStatuses[{status.name}]")
    containers = (replace(c, requests=c.requests | reported.get(c.name, {})) for c in asked.containers)
    return replace(asked, containers=tuple(containers))
