"""The synthetic cluster's records as the JSON that an API server sends, with all that berth must skip."""

import json
import time
from functools import cache
from typing import Any

from berth.core.model.base import Record
from berth.core.model.nodes import Node
from berth.core.model.pods import Group, Pod
from berth.core.model.policies import PriorityClass
from berth.core.model.quantities import PODS, Resources
from berth.core.model.queues import Queue

Json = dict[str, Any]

PATHS = {
    Node: "/api/v1/nodes",
    Pod: "/api/v1/pods",
    Group: "/apis/scheduling.volcano.sh/v1beta1/podgroups",
    Queue: "/apis/berth.dev/v1alpha1/queues",
    PriorityClass: "/apis/scheduling.k8s.io/v1/priorityclasses",
}

_IMAGE = "registry.example.com/research/trainer@sha256:" + "5d41402a" * 8
_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
_TOKEN = {"name": "kube-api-access-7x2kq", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}


def raw(record: Record) -> bytes:
    """Pods and groups are filled into templates, so that making them takes little from the services."""
    if isinstance(record, Pod):
        job = record.job.rpartition("/")[2]
        fields = {"name": record.name, "namespace": record.namespace, "job": job, "node": record.node}
        fields |= {"uid": _uid(record.name), "owner": _uid(job), "time": _time(record.created)}
        return _filled(_pod(tuple(record.requests.items()), bool(record.node)), fields)
    if isinstance(record, Group):
        _, namespace, name = record.job.split("/")
        fields = {"name": name, "namespace": namespace, "uid": _uid(record.job)}
        return _filled(_group(record.minimum, record.priority), fields | {"time": _time(record.created)})
    return json.dumps(_other(record)).encode()


def _uid(name: str) -> str:
    return f"{hash(name) & 0xFFFFFFFF:08x}-5717-4562-b3fc-{hash(name) >> 16 & 2**48 - 1:012x}"


def _time(seconds: float | None) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _template(document: Json) -> list[str]:
    """Text and the names of fields by turns."""
    return json.dumps(document, separators=(",", ":")).split("$")


def _filled(template: list[str], fields: dict[str, str]) -> bytes:
    parts = template.copy()
    parts[1::2] = map(fields.__getitem__, template[1::2])
    return "".join(parts).encode()


def _quantities(amounts: Resources) -> dict[str, str]:
    return {r: f"{n}m" if r == "cpu" else str(n) for r, n in amounts.items()}


def _fields(value: object) -> Json:
    """As in `managedFields`."""
    if isinstance(value, list):
        named = [item for item in value if isinstance(item, dict) and item.keys() & {"name", "type"}]
        return {f'k:{{"name":"{i.get("name") or i["type"]}"}}': {".": {}, **_fields(i)} for i in named}
    return {f"f:{key}": _fields(part) for key, part in value.items()} if isinstance(value, dict) else {}


def _object(api_version: str, kind: str, metadata: Json, **parts: Any) -> Json:
    managed = [
        {"manager": "controller", "operation": "Update", "apiVersion": api_version, "fieldsV1": _fields(part)}
        for part in ({"metadata": metadata, "spec": parts.get("spec")}, {"status": parts.get("status")})
    ]
    metadata = {**metadata, "resourceVersion": "1", "managedFields": managed}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **parts}


def _metadata(**more: Any) -> Json:
    return {
        "name": "$name$",
        "namespace": "$namespace$",
        "uid": "$uid$",
        "creationTimestamp": "$time$",
        **more,
    }


@cache
def _pod(requests: tuple[tuple[str, int], ...], bound: bool) -> list[str]:
    sizes = _quantities({resource: amount for resource, amount in requests if resource != PODS})
    resources = {"requests": sizes, "limits": sizes}
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "$job$", "uid": "$owner$", "controller": True}
    metadata = _metadata(
        labels={"app": "trainer", "job-name": "$job$", "batch.kubernetes.io/controller-uid": "$owner$"},
        annotations={"scheduling.k8s.io/group-name": "$job$", "prometheus.io/scrape": "true"},
        ownerReferences=[owner],
    )
    container = {
        "name": "trainer",
        "image": _IMAGE,
        "command": ["python", "-m", "train", "--config", "/etc/train/config.yaml", "--run", "$job$"],
        "env": [{"name": f"SETTING_{i}", "value": f"value-{i}-of-$name$"} for i in range(10)],
        "resources": resources,
        "volumeMounts": [_TOKEN],
        "terminationMessagePath": "/dev/termination-log",
        "imagePullPolicy": "IfNotPresent",
    }
    sources = [{"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "kube-root-ca.crt"}}]
    spec = {
        "containers": [container],
        "volumes": [{"name": _TOKEN["name"], "projected": {"sources": sources, "defaultMode": 420}}],
        "tolerations": [
            {"key": f"node.kubernetes.io/{taint}", "operator": "Exists", "effect": "NoExecute"}
            for taint in ("not-ready", "unreachable")
        ],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 30,
        "dnsPolicy": "ClusterFirst",
        "serviceAccountName": "default",
        "schedulerName": "default-scheduler",
        "preemptionPolicy": "PreemptLowerPriority",
    }
    if not bound:
        return _template(_object("v1", "Pod", metadata, spec=spec, status={"phase": "Pending"}))
    running = {
        "name": "trainer",
        "state": {"running": {"startedAt": "$time$"}},
        "ready": True,
        "image": _IMAGE,
        "imageID": _IMAGE,
        "containerID": "containerd://$uid$$owner$",
        "allocatedResources": sizes,
        "resources": resources,
        "volumeMounts": [_TOKEN],
    }
    status = {
        "phase": "Running",
        "conditions": [{"type": c, "status": "True", "lastTransitionTime": "$time$"} for c in _CONDITIONS],
        "hostIP": "10.0.3.17",
        "podIP": "10.244.3.91",
        "startTime": "$time$",
        "containerStatuses": [running],
        "qosClass": "Guaranteed",
    }
    return _template(_object("v1", "Pod", metadata, spec=spec | {"nodeName": "$node$"}, status=status))


@cache
def _group(minimum: int, priority: int) -> list[str]:
    spec = {"minMember": minimum, "queue": "$namespace$", "priorityClassName": f"p{priority}"}
    status = {"phase": "Running", "conditions": [{"type": "Scheduled", "status": "True"}]}
    return _template(
        _object("scheduling.volcano.sh/v1beta1", "PodGroup", _metadata(), spec=spec, status=status)
    )


def _other(record: Record) -> Json:
    metadata = {"name": record.key, "uid": _uid(record.key)}
    if isinstance(record, Node):
        room = _quantities(record.allocatable)
        images = [{"names": [f"{_IMAGE}{i}"], "sizeBytes": 10**9} for i in range(25)]
        status = {"capacity": room, "allocatable": room, "images": images}
        labels = {**record.labels, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
        return _object("v1", "Node", metadata | {"labels": labels}, spec={}, status=status)
    if isinstance(record, Queue):
        spec = {"parent": record.parent, "deserved": _quantities(record.deserved)}
        return _object("berth.dev/v1alpha1", "Queue", metadata, spec=spec)
    assert isinstance(record, PriorityClass)
    return _object("scheduling.k8s.io/v1", "PriorityClass", metadata, value=record.value)
