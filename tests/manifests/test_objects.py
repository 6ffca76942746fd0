import pytest

from berth.core.model.constraints import Toleration
from berth.core.model.nodes import Node, Taint
from berth.core.model.policies import (
    Budget,
    Limit,
    LimitRange,
    Namespace,
    PriorityClass,
    Quota,
    RuntimeClass,
    StorageClass,
    Volume,
    VolumeClaim,
)
from berth.core.model.selectors import Requirement, matches, selecting
from tests.support import manifests as m
from tests.support.kubernetes import manifest

WEB = {"selector": {"matchLabels": {"app": "web"}}}
HIGH = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]}
ZONE = "topology.kubernetes.io/zone"


def budget(status, version="v1", spec=WEB, generation=0):
    written = manifest(f"policy/{version}", "PodDisruptionBudget", "b", spec=spec, status=status)
    return m.with_meta(written, generation=generation)


CASES = {
    "capacity-only": (
        manifest("v1", "Node", "n", status={"capacity": {"cpu": 1}}),
        Node("n", {"cpu": 1000, "pods": 110}),
    ),
    "unwell-node": (
        manifest(
            "v1",
            "Node",
            "n",
            spec={"unschedulable": True, "taints": [{"key": "k", "effect": "NoExecute"}]},
            status={
                "allocatable": {"pods": 1},
                "capacity": {"pods": 2},
                "conditions": [{"type": "Ready", "status": "Unknown"}],
            },
        ),
        Node("n", {"pods": 1}, taints=(Taint("k", "NoExecute"),), cordoned=True, ready=False),
    ),
    "namespace": (manifest("v1", "Namespace", "a"), Namespace("a", {"kubernetes.io/metadata.name": "a"})),
    "priority": (
        manifest(
            "scheduling.k8s.io/v1",
            "PriorityClass",
            "p",
            value=-5,
            globalDefault=True,
            preemptionPolicy="Never",
        ),
        PriorityClass("p", -5, default=True, may_preempt=False),
    ),
    "runtime": (
        manifest(
            "node.k8s.io/v1",
            "RuntimeClass",
            "r",
            overhead={"podFixed": {"cpu": "250m"}},
            scheduling={"nodeSelector": {"vm": "yes"}, "tolerations": [{"operator": "Exists"}]},
        ),
        RuntimeClass("r", {"cpu": 250}, selecting({"vm": "yes"}), (Toleration(operator="Exists"),)),
    ),
    "quota": (
        manifest(
            "v1",
            "ResourceQuota",
            "q",
            spec={"hard": {"limits.cpu": 2}, "scopes": ["Terminating"], "scopeSelector": HIGH},
            status={"used": {"limits.cpu": "1"}},
        ),
        Quota(
            "default",
            "q",
            {"limits.cpu": 2000},
            {"limits.cpu": 1000},
            (Requirement("Terminating", "Exists"), Requirement("PriorityClass", "In", ("high",))),
        ),
    ),
    "uncounted-quota": (
        manifest("v1", "ResourceQuota", "q", spec={"hard": {"pods": 2}}),
        Quota("default", "q", {"pods": 2}),
    ),
    "limit-range": (
        manifest(
            "v1",
            "LimitRange",
            "l",
            spec={
                "limits": [
                    {
                        "type": "Container",
                        "max": {"cpu": 2},
                        "min": {"cpu": 1, "memory": 5},
                        "maxLimitRequestRatio": {"memory": 1.5},
                    },
                ]
            },
        ),
        LimitRange(
            "default",
            "l",
            (
                Limit(
                    "Container",
                    {"cpu": 2000, "memory": 5},
                    {"cpu": 2000},
                    {"cpu": 1000, "memory": 5},
                    {"cpu": 2000},
                    {"memory": 1500},
                ),
            ),
        ),
    ),
    "budget": (budget({"disruptionsAllowed": 2}), Budget("default", "b", selecting({"app": "web"}), 2)),
    "budget-without-status": (budget({}), Budget("default", "b", selecting({"app": "web"}))),
    "stale-budget": (
        budget({"disruptionsAllowed": 2, "observedGeneration": 1}, generation=2),
        Budget("default", "b", selecting({"app": "web"})),
    ),
    "budget-for-all": (budget({}, spec={"selector": {}}), Budget("default", "b", ())),
    "old-budget-for-none": (budget({}, "v1beta1", {"selector": {}}), Budget("default", "b", None)),
    "claim": (
        manifest(
            "v1", "PersistentVolumeClaim", "c", spec={"volumeName": "v", "accessModes": ["ReadWriteOncePod"]}
        ),
        VolumeClaim("default", "c", "v", single_pod=True),
    ),
    "class": (
        manifest(
            "storage.k8s.io/v1",
            "StorageClass",
            "s",
            annotations={"storageclass.kubernetes.io/is-default-class": "true"},
        ),
        StorageClass("s", default=True),
    ),
}


@pytest.mark.parametrize(("obj", "expected"), CASES.values(), ids=CASES)
def test_object_becomes_record(obj, expected):
    assert list(m.loaded(obj).cluster.records()) == [expected]


@pytest.mark.parametrize(
    ("labels", "reachable"),
    [
        ({ZONE: "b", "disk": "1"}, True),
        ({ZONE: "c", "disk": "1"}, False),
        ({"disk": "1"}, True),
        ({ZONE: "a"}, False),
    ],
)
def test_a_volume_is_reached_by_its_affinity_and_its_zone_label(labels, reachable):
    terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "disk", "operator": "Exists"}]}]}
    volume = manifest(
        "v1", "PersistentVolume", "v", labels={ZONE: "a__b"}, spec={"nodeAffinity": {"required": terms}}
    )
    assert (
        any(matches(term.labels, labels) for term in m.read(Volume, volume)["v"].node_affinity) is reachable
    )
