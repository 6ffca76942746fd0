"""Volcano's Queue and PodGroup."""

from collections.abc import Sequence
from typing import Any

from msgspec import field

from berth.core.model.base import Record
from berth.core.model.quantities import CPU, MEMORY
from berth.core.model.queues import Route
from berth.manifests.decoding import Count, Int32, Quantities, Schema
from berth.manifests.dialects import pod_groups
from berth.manifests.dialects.settings import OWN_NAMESPACE_ORDER, foreign_queue
from berth.manifests.objects import Kind, Manifest, Meta
from berth.manifests.values import resources

GROUP = "scheduling.volcano.sh"

_ROOT = "root"
_DEFAULT = "default"


class _Guarantee(Schema):
    resource: Quantities = {}


class _QueueSpec(Schema):
    parent: str = ""
    weight: Count = 1
    guarantee: _Guarantee = field(default_factory=_Guarantee)
    deserved: Quantities = {}
    capability: Quantities = {}
    reclaimable: bool = True
    priority: Int32 = 0
    dequeue_strategy: str = ""
    affinity: Any = None


class _QueueStatus(Schema):
    state: str = ""


class _Queue(Schema):
    spec: _QueueSpec = field(default_factory=_QueueSpec)
    status: _QueueStatus = field(default_factory=_QueueStatus)


def _read_queue(manifest: Manifest) -> list[Record]:
    body, meta = manifest.decode(_Queue), manifest.meta
    if meta.name == _ROOT:
        return []
    spec = body.spec
    guarantee = resources(spec.guarantee.resource, "spec.guarantee.resource")
    capability = resources(spec.capability, "spec.capability")
    lost = {
        "priority": spec.priority,
        "dequeueStrategy: a job that cannot start does not block the next": spec.dequeue_strategy == "fifo",
        "node-group affinity": spec.affinity,
        "the hierarchy in its volcano.sh/hierarchy annotations": "volcano.sh/hierarchy" in meta.annotations,
    }
    queue = foreign_queue(
        manifest,
        meta.name,
        lost,
        parent="" if spec.parent == _ROOT else spec.parent,
        guarantee=guarantee,
        deserved={r: n for r, n in guarantee.items() if n} | resources(spec.deserved, "spec.deserved"),
        max={r: n for r, n in capability.items() if n or r not in (CPU, MEMORY)},
        weight=spec.weight or 1,
        open=body.status.state in ("", "Open"),
        reclaimable=spec.reclaimable,
    )
    return [queue]


class _Topology(Schema):
    mode: str = "hard"


class _GroupSpec(pod_groups.GroupSpec):
    queue: str = ""
    priority_class_name: str = ""
    min_task_member: dict[str, Count] = {}
    network_topology: _Topology | None = None
    sub_group_policy: Any = None


class _PodGroup(Schema):
    spec: _GroupSpec = field(default_factory=_GroupSpec)


def _read_group(manifest: Manifest) -> Sequence[Record]:
    spec = manifest.decode(_PodGroup).spec
    binding = sum(spec.min_task_member.values()) <= spec.min_member  # or else Volcano ignores them
    demands = {
        "networkTopology": spec.network_topology and spec.network_topology.mode == "hard",
        "subGroupPolicy": spec.sub_group_policy,
    }
    return pod_groups.read(
        manifest,
        queue=spec.queue or _DEFAULT,
        priority_class=spec.priority_class_name,
        role_minimums={task: count for task, count in spec.min_task_member.items() if count and binding},
        unmodelled=tuple(f"the pod group's {name}" for name, has in demands.items() if has),
    )


def namespace_routes(meta: Meta) -> list[Route]:
    """A namespace may send the jobs of the queue `default` to another."""
    queue = meta.annotations.get(f"{GROUP}/queue-name", "")
    route = Route(f"Namespace/{meta.name}", queue, _DEFAULT, (meta.name,), order=OWN_NAMESPACE_ORDER)
    return [route] if queue else []


KINDS = (
    Kind(GROUP, "Queue", "queues", ("v1beta1",), _read_queue, namespaced=False),
    Kind(GROUP, "PodGroup", "podgroups", ("v1beta1",), _read_group),
)
