"""Pods that must start together, as estimates and plans put them to the nodes."""

from collections.abc import Hashable, Sequence
from functools import cached_property, reduce
from itertools import compress
from operator import attrgetter

import numpy as np

from berth.core.model.pods import Pod
from berth.core.model.policies import Namespace
from berth.core.model.quantities import CPU, NO_FLAVOR, Resources, is_extended, total
from berth.core.placement.colocation import Fixed
from berth.core.placement.device_layouts import surplus
from berth.core.placement.filters import preference
from berth.core.placement.neighbours import Neighbours, sharing
from berth.core.placement.scopes import (
    Scope,
)
from berth.core.state.charge import charge, demand, surcharge_change
from berth.core.state.cluster import Cluster
from berth.core.state.flavors import NodeFlavor, counted
from berth.core.state.hierarchy import Hierarchy
from berth.core.state.jobs import Job
from berth.core.state.node_table import Ints, Mask

_FLAVOR = attrgetter("scope.flavor")


class PodSet:
    """`count` pods that the nodes cannot tell apart. `pod` stands for them all."""

    def __init__(self, cluster: Cluster, pod: Pod, count: int, allowed: Mask, neighbours: Neighbours) -> None:
        column = cluster.node_table.column
        self.pod, self.count, self.allowed = pod, count, allowed
        self.scope, self.charge = Scope(allowed), charge(pod, None, None)
        self.needs = sorted((column[r], amount) for r, amount in pod.requests.items() if r in column)
        """For each resource that one pod requests, its row in the node table and the amount."""
        self.vector = cluster.node_table.vector(pod.requests)
        self.preference = preference(cluster, pod)
        self.inter_pod = neighbours.matters(pod)
        """Whether other pods can bar it from a node."""
        self.devices = neighbours.devices.demand(pod)
        """Its claims, if the count of a resource does not tell where they fit."""
        self.surplus = surplus(cluster, pod) if self.devices else {}
        aversions = neighbours.aversions(pod) if self.inter_pod else ()
        self.apart = [a.domains for a in aversions if a.peers.includes(pod, cluster.of(Namespace))]
        """Each is a domain for every node. Two such pods cannot share one."""
        self.slices: Sequence[tuple[str, int]] = ()
        """Topology levels, each with how many pods in a row must share a domain. The most come first."""
        self.tree: Hierarchy | None = None
        """Of those levels."""
        self.fixed: tuple[Fixed, ...] = ()
        """The domains in which others of its slice or group are already. `allowed` keeps it to those."""

    def changed(self, count: int, scope: Scope | None = None) -> "PodSet":
        """So many of them, or the same pods kept to a scope."""
        other = object.__new__(PodSet)
        other.__dict__.update(self.__dict__, count=count)
        if scope:
            other.scope, other.allowed = scope, self.allowed & scope.nodes
            other.charge = charge(self.pod, None, scope.flavor)
        return other

    @property
    def flavor(self) -> NodeFlavor | None:
        return self.scope.flavor

    @property
    def bulk(self) -> tuple[int, int]:
        """Of all its pods: devices, and then cpu."""
        devices = sum(amount for resource, amount in self.pod.requests.items() if is_extended(resource))
        return devices * self.count, self.pod.requests.get(CPU, 0) * self.count

    @property
    def cost(self) -> Resources:
        """To their queue."""
        return {resource: amount * self.count for resource, amount in self.charge.items()}

    def fits(self, free: Ints) -> Mask:
        mask = self.allowed
        for row, amount in self.needs:
            mask = mask & (free[row] >= amount)
        return mask

    def slots(self, free: Ints) -> Ints:
        """At most how many such pods each node takes."""
        nodes, slots = self.fits(free).nonzero()[0], np.zeros(free.shape[1], dtype=np.int64)
        counts = (free[row].take(nodes) // amount for row, amount in self.needs)
        slots[nodes] = reduce(np.minimum, counts, 1 << 31)
        return slots

    def apart_from(self, nodes: Sequence[int]) -> Mask:
        """The nodes that such pods on the given nodes leave open to one more."""
        shunned = (sharing(domains, np.array(nodes, dtype=np.int64)) for domains in self.apart)
        return np.asarray(~np.any([np.zeros_like(self.allowed), *shunned], axis=0))

    def most(self, slots: Ints) -> int:
        """At most how many fit in all. Pods that repel each other take one place in a domain."""
        apart = (len(np.unique(d[(d >= 0) & (slots > 0)])) + int(slots[d < 0].sum()) for d in self.apart)
        return min([int((self.capacities(slots)[0] if self.tree else slots).sum()), *apart])

    def capacities(self, slots: Ints) -> list[Ints]:
        """By the level of a slice, and domain: how many fit in whole slices."""
        return self.tree.capacities(slots, [size for _, size in self.slices]) if self.tree else []

    def missing(self, free: Ints) -> int:
        """At least how many find no room. It is negative if there may be room to spare."""
        return self.count - self.most(self.slots(free))


class GangRequest:
    """A gang's minimum, or one further pod. An estimate's request has pod sets, but no pods."""

    def __init__(
        self,
        job: Job,
        pod_sets: Sequence[PodSet],
        pods: Sequence[Pod] = (),
        set_of: Sequence[PodSet] = (),
        domains: frozenset[str] = frozenset(),
        present: Sequence[Pod] = (),
        homes: Sequence[int] = (),
        groups: Sequence[tuple[str, Sequence[PodSet]]] = (),
    ) -> None:
        self.homes, self.groups = homes, groups
        """The nodes that the job has already; and topology levels, each with pod sets that share a domain."""
        self.colocated = any(pod_set.slices for pod_set in pod_sets)
        self.job, self.pod_sets, self.pods, self.set_of = job, pod_sets, pods, set_of
        self.domains = domains
        """The domains of the job's `within` level of the nodes that it already has."""
        self.resources: Resources = total(pod_set.cost for pod_set in pod_sets) if pods else {}
        if job.min_resources:
            self.resources = total([self.resources, surcharge_change(job, present, [*present, *pods])])
        """What it needs of its queue, beside the job's `present` pods."""
        self.surplus = total(
            {r: n * s.count for r, n in counted(s.surplus, s.flavor).items()} for s in pod_sets if s.surplus
        )
        """The further devices that its pods may get, with `All` or `firstAvailable`."""
        kept = list(map(job.non_preemptible, pods))
        self.non_preemptible: Resources = (
            demand(compress(pods, kept), map(_FLAVOR, compress(set_of, kept))) if any(kept) else {}
        )
        self.inter_pod = any(pod_set.inter_pod for pod_set in pod_sets)
        self.order_matters = self.inter_pod and any(
            s.pod.constraints.affinity or s.pod.constraints.spread for s in pod_sets
        )
        """Affinity and spread can open a node to a pod as other pods come and go."""
        self.has_alternatives = len(pods) > 1 and any(
            listed[1:]
            for s in pod_sets
            for wanted in (s.devices.unallocated if s.devices else ())
            for listed in wanted.spec.requests
        )
        """With `firstAvailable`, more free devices can mean fewer pods, as each takes an earlier entry."""
        self.key: Hashable = (*pod_sets, job.within, domains)
        """Equal for requests that neither the nodes nor a queue can tell apart."""
        if job.min_resources:
            self.key = self.key, frozenset(self.resources.items())

    @cached_property
    def positions(self) -> dict[PodSet, list[int]]:
        """Of each set's pods in `pods`."""
        found: dict[PodSet, list[int]] = {pod_set: [] for pod_set in self.pod_sets}
        for i, pod_set in enumerate(self.set_of):
            found[pod_set].append(i)
        return found

    @cached_property
    def ranks(self) -> dict[int, int]:
        """By position: how many of its set come before a pod."""
        return {i: rank for positions in self.positions.values() for rank, i in enumerate(positions)}

    @property
    def flavors(self) -> dict[str, str]:
        """By pod, for those that get a flavor's selector and tolerations."""
        if not any(map(_FLAVOR, self.pod_sets)):
            return {}
        pairs = zip(self.pods, map(_FLAVOR, self.set_of), strict=True)
        return {pod.key: flavor.name for pod, flavor in pairs if flavor and flavor.name != NO_FLAVOR}
