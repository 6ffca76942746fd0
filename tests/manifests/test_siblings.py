"""What pods have in common is read once. No pod may get anything of another's by that."""

from copy import deepcopy
from random import Random

import pytest

from berth.core.model.pods import Pod
from berth.manifests import footprints, pods
from tests.support.manifests import container, loaded, pod

_TERM = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "a"}}}
_DISK = {"name": "v", "persistentVolumeClaim": {"claimName": "c"}}


def _owner(api_version, kind, name):
    return [{"apiVersion": api_version, "kind": kind, "name": name, "uid": "u", "controller": True}]


def _ported(**more):
    return [container(cpu=1) | {"ports": [{"containerPort": 80, **more}]}]


CHOICES = {
    ("metadata", "namespace"): ["other", "kube-system"],
    ("metadata", "labels"): [
        {"app": "a"},
        {"app": "b"},
        {"berth.dev/queue": "q"},
        {"spark-app-selector": "s", "spark-role": "driver"},
        {"spark-app-selector": "s", "spark-role": "executor"},
        {"leaderworkerset.sigs.k8s.io/name": "l", "leaderworkerset.sigs.k8s.io/group-index": "0"},
    ],
    ("metadata", "annotations"): [{"scheduling.k8s.io/group-name": name} for name in "gh"],
    ("metadata", "ownerReferences"): [
        _owner("batch/v1", "Job", "j"),
        _owner("apps/v1", "ReplicaSet", "r"),
        _owner("apps/v1", "StatefulSet", "s"),
        _owner("apps/v1", "DaemonSet", "d"),
        _owner("kubeflow.org/v1", "PyTorchJob", "t"),
        _owner("v1", "Pod", "p0"),
    ],
    ("spec", "containers"): [[container(cpu=2)], _ported(), _ported(hostPort=80)],
    ("spec", "initContainers"): [
        [container("i", cpu=3)],
        [container("i", cpu=3) | {"restartPolicy": "Always"}],
        _ported(hostPort=81),
    ],
    ("spec", "overhead"): [{"cpu": "1"}],
    ("spec", "resources"): [{"requests": {"cpu": "9"}}],
    ("spec", "hostNetwork"): [True],
    ("spec", "nodeName"): ["n1"],
    ("spec", "nodeSelector"): [{"zone": "a"}, {"zone": "b"}],
    ("spec", "tolerations"): [[{"operator": "Exists"}]],
    ("spec", "affinity"): [{"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_TERM]}}],
    ("spec", "topologySpreadConstraints"): [[_TERM | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]],
    ("spec", "volumes"): [[_DISK], [{"name": "v", "emptyDir": {}}]],
    ("spec", "resourceClaims"): [[{"name": "gpu", "resourceClaimName": "c"}]],
    ("spec", "schedulerName"): ["volcano"],
    ("status", "containerStatuses"): [[{"name": "main", "allocatedResources": {"cpu": n}}] for n in "15"],
    ("status", "conditions"): [[{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]],
    ("status", "allocatedResources"): [{"cpu": "12"}],
}


def relatives(rng):
    """Each differs from the one before in its name and at most one field."""
    found = [pod("p0", cpu=1)]
    for i in range(1, 40):
        found.append(new := deepcopy(found[-1]))
        new["metadata"]["name"] = f"p{i}"
        (part, field), values = rng.choice(list(CHOICES.items()))
        new[part][field] = rng.choice([*values, found[0][part].get(field)])
        if new[part][field] is None:
            del new[part][field]
    return found


def test_pods_are_read_as_if_nothing_were_shared(monkeypatch):
    families = [relatives(Random(seed)) for seed in range(60)]
    shared = [dict(loaded(*family).cluster.of(Pod)) for family in families]
    for cache in (pods._KINS, footprints._REQUESTS, footprints._CONSTRAINTS):
        monkeypatch.setattr(cache, "get", lambda _, make, *given: make(*given))
    assert all(len(found) == 40 for found in shared)
    assert [dict(loaded(*family).cluster.of(Pod)) for family in families] == shared


@pytest.mark.parametrize(
    "slip",
    [
        {"affinity": {"nodeAfinity": {}}},
        {"resources": {"request": {}}},
        {"containers": [{"name": "main", "resources": {"request": {}}}]},
        {"initContainers": [{"name": "first", "resources": {"request": {}}}]},
        {"volumes": [{"ephemeral": {"volumeClaimTemplate": {"spec": {"resources": {"request": {}}}}}}]},
    ],
    ids=lambda slip: next(iter(slip)),
)
def test_a_misspelt_field_is_blamed_on_its_own_pod_alone(slip):
    for cache in (footprints._REQUESTS, footprints._CONSTRAINTS):
        cache._known.clear()
    [warning] = loaded(pod("a", cpu=1, spec=slip), pod("b", cpu=1)).warnings
    assert "Pod work/a" in warning and "unknown field" in warning and "more alike" not in warning
    assert loaded(pod("b", cpu=1)).warnings == []
