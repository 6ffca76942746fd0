"""Answers to "how many sets fit?", and room that a caller has set aside."""

from berth.core.model.base import Value
from berth.core.model.reasons import Reason
from berth.core.model.workloads import Workload


class NodePlacement(Value, frozen=True):
    node: str
    replicas: dict[str, int]  # by component


class Estimate(Value, frozen=True, omit_defaults=False):
    workload: str
    cluster: str
    sets: int | None  # None when the cluster could not answer
    upper_bound: int | None
    exact: bool  # the count is proven, and every constraint was modelled
    reasons: tuple[Reason, ...]  # the limit that binds comes first
    placement: tuple[NodePlacement, ...] = ()
    reclaimable_sets: int | None = None  # further sets that the asking queue could claim room for


class Reservation(Value, frozen=True):
    """Counts against nodes and quotas until it expires or its pods appear."""

    id: str
    workload: Workload
    sets: int
    placement: tuple[NodePlacement, ...]
    created: float
    expires: float
    member: str = ""  # the member cluster it is in; empty for the cluster's own nodes
    ahead: dict[str, int] = {}  # by component: look-alike pods that were there first, or were promised first
