"""Which job a pod is in: the pod group that it names, else what its owner makes it."""

from typing import Literal

from berth.core.model.base import object_id
from berth.manifests.objects import Meta
from berth.manifests.values import whole
from berth.manifests.workloads.gangs import Membership, membership

_KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
_MINIMUMS = (
    "pod-group.scheduling.sigs.k8s.io/min-available",
    "gang.scheduling.koordinator.sh/min-available",
    "kueue.x-k8s.io/pod-group-total-count",
)
_ROLES = ("volcano.sh/task-spec", "kueue.x-k8s.io/podset", "kueue.x-k8s.io/role-hash")


def belonging(meta: Meta, group: str) -> tuple[Membership, int | Literal["all", "unknown"]]:
    """The pod's place in its job, and that job's minimum as far as the pod tells it. It names `group`."""
    member = membership(meta.namespace, meta.name, meta.controller, meta.labels, meta.annotations, group)
    if not group:
        if not (group := meta.mark(_KUEUE_GROUP)):
            return member, member.minimum
        member = member._replace(job=object_id("Workload", meta.namespace, group))
    if not member.role and (role := meta.first(_ROLES)[1]):
        member = member._replace(role=role)
    key, count = meta.first(_MINIMUMS)
    return member, whole(count, key) if key else "unknown"
