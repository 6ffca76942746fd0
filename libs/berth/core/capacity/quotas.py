"""ResourceQuota, as the API server's admission enforces it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from berth.core.capacity.device_quotas import claims_in, device_charge
from berth.core.model.pods import Pod
from berth.core.model.policies import Quota, StorageClass
from berth.core.model.quantities import CPU, MEMORY, PODS, Resources, approximate, is_extended, total
from berth.core.model.reasons import Reason
from berth.core.model.selectors import Requirement
from berth.core.model.workloads import Component, Container, Sizing, Storage
from berth.core.state.cluster import Cluster
from berth.core.state.device_demands import own_requests

_MANDATORY = {
    f"{prefix}{resource}": (resource, side)
    for resource in (CPU, MEMORY)
    for prefix, side in (("", "requests"), ("requests.", "requests"), ("limits.", "limits"))
}
_LIMITED = (CPU, MEMORY, "ephemeral-storage")


class SetLimit(NamedTuple):
    sets: int
    reason: Reason
    guessed: str = ""  # a phrase, if the quota's usage is not known for certain


def quotas_of(cluster: Cluster, namespace: str) -> list[Quota]:
    return sorted((q for q in cluster.of(Quota).values() if q.namespace == namespace), key=lambda q: q.name)


def counts_pods(key: str) -> bool:
    """Whether an entry of a quota limits pods or their resources, and not objects of another kind."""
    return key in (*_LIMITED, PODS, f"count/{PODS}") or key.startswith(("requests.", "limits.", "hugepages-"))


def allowances(
    cluster: Cluster, namespace: str, components: Sequence[Component], objects: Resources
) -> Iterator[SetLimit]:
    """How many sets each entry of each quota allows. The components must have their defaults."""
    for quota in quotas_of(cluster, namespace):
        for component in components:
            yield from _omissions(quota, component)
        a_set, used = charge(cluster, quota, components, objects), usage(cluster, quota)
        for key, hard in sorted(quota.hard.items()):
            if a_set.get(key):
                counted = key in (quota.used or {}) or not any(_pods_in(cluster, namespace))
                guessed = "" if counted else f"usage of quota {quota.name}, which has no status"
                yield _allowance(quota, key, hard, used[key], a_set[key])._replace(guessed=guessed)


def charge(cluster: Cluster, quota: Quota, components: Iterable[Component], objects: Resources) -> Resources:
    """What the components' replicas, their volume claims and some other objects add to a quota."""
    parts = [] if quota.scopes else [objects]
    claims_match = all(s.key == "VolumeAttributesClass" and s.matches({}) for s in quota.scopes)
    for component in components:
        each = [_claim_charge(cluster, claim) for claim in component.storage if claims_match]
        if cluster.devices and not quota.scopes:
            each.append(device_charge(cluster, quota.namespace, component))
        if _in_scope(quota, component):
            each.append(_pod_charge(component.sizing))
        parts.append({key: amount * component.replicas for key, amount in total(each).items()})
    return total(parts)


def usage(cluster: Cluster, quota: Quota) -> Resources:
    """As the quota's status has it. Where it has nothing, what the namespace's pods request."""
    used = quota.used or {}
    if quota.hard.keys() <= used.keys():
        return used
    pods = (
        Component("", 1, Sizing((Container(requests=own_requests(pod)),)), priority_class=pod.priority_class)
        for pod in _pods_in(cluster, quota.namespace)
    )
    counted = charge(cluster, quota, pods, claims_in(cluster, quota.namespace))
    return {key: used.get(key, counted.get(key, 0)) for key in quota.hard}


def _pods_in(cluster: Cluster, namespace: str) -> Iterator[Pod]:
    pods = (pod for pod in cluster.of(Pod).values() if pod.namespace == namespace and not pod.expected)
    return (pod for pod in pods if pod.phase in ("active", "terminating"))


def _allowance(quota: Quota, key: str, hard: int, used: int, a_set: int) -> SetLimit:
    sets = max(0, hard - used) // a_set
    have, most, each = (approximate(key, amount) for amount in (used, hard, a_set))
    message = f"quota {quota.name}: {key} allows {sets} ({have} of {most} used, and a set needs {each})"
    figures: dict[str, int | str] = {"quota": quota.name, "resource": key, "sets": sets}
    figures |= {"hard": hard, "used": used, "needed": a_set, "missing": used + (sets + 1) * a_set - hard}
    return SetLimit(sets, Reason("quota", message, figures))


def _omissions(quota: Quota, component: Component) -> Iterator[SetLimit]:
    """A quota on cpu or memory refuses a pod unless every container, or the pod itself, states it."""
    sizing = component.sizing
    if sizing.pod_requests or sizing.pod_limits or not _in_scope(quota, component):
        return
    for key in sorted(quota.hard.keys() & _MANDATORY.keys()):
        resource, side = _MANDATORY[key]
        if not sizing.containers or any(resource not in getattr(c, side) for c in sizing.containers):
            message = f"quota {quota.name}: every container of {component.name} must state {side}.{resource}"
            figures: dict[str, int | str] = {
                "quota": quota.name,
                "resource": key,
                "component": component.name,
            }
            yield SetLimit(0, Reason("quota-needs-request", message, figures))


def _pod_charge(sizing: Sizing) -> Resources:
    charged = {f"limits.{r}": amount for r, amount in sizing.limits().items() if r in _LIMITED}
    for resource, amount in sizing.requests().items():
        charged[f"count/{PODS}" if resource == PODS else f"requests.{resource}"] = amount
        if not is_extended(resource):
            charged[resource] = amount
    return charged


def _claim_charge(cluster: Cluster, claim: Storage) -> Resources:
    charged = {"persistentvolumeclaims": 1, "requests.storage": claim.size}
    default = min((c.name for c in cluster.of(StorageClass).values() if c.default), default="")
    if name := default if claim.storage_class is None else claim.storage_class:
        charged |= {f"{name}.storageclass.storage.k8s.io/{key}": amount for key, amount in charged.items()}
    return {**charged, "count/persistentvolumeclaims": 1}


def _in_scope(quota: Quota, component: Component) -> bool:
    return all(_matches(scope, component) for scope in quota.scopes)


def _matches(scope: Requirement, component: Component) -> bool:
    match scope.key:
        case "Terminating" | "NotTerminating":
            return component.has_deadline == (scope.key == "Terminating")
        case "BestEffort" | "NotBestEffort":
            return _best_effort(component.sizing) == (scope.key == "BestEffort")
        case "PriorityClass":
            return scope.matches({scope.key: component.priority_class} if component.priority_class else {})
    return scope.key == "CrossNamespacePodAffinity" and component.crosses_namespaces


def _best_effort(sizing: Sizing) -> bool:
    sides = [sizing.pod_requests, sizing.pod_limits]
    sides += [side for container in sizing.containers for side in (container.requests, container.limits)]
    return not any(side.get(CPU) or side.get(MEMORY) for side in sides)
