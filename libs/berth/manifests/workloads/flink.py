"""FlinkDeployment. The operator turns its fields into Flink settings, and Flink sizes the pods."""

import math
import re
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import field
from msgspec.structs import replace

from berth.core.model.quantities import CPU, LARGEST, MEMORY, Resources
from berth.manifests.decoding import Count, Schema, decode
from berth.manifests.errors import FieldError, at
from berth.manifests.objects import Manifest
from berth.manifests.podspec import PodTemplate, ResourceRequirements, TolerationSpec
from berth.manifests.values import flag, quantity, resources, whole
from berth.manifests.workloads.gangs import FLINK_NATIVE, FLINK_STANDALONE
from berth.manifests.workloads.reading import Gang, Part, Reading, containing, part, prefixed, rigid

_MAIN = "flink-main-container"
_CONF = "spec.flinkConfiguration"
_SIZE = re.compile(r"(\d{1,18})\s*(?:([kmgt])b?|(ki|me|gi|te)bibytes|b|bytes)?", re.ASCII)
_MERGE_BY_NAME = "kubernetes.operator.pod-template.merge-arrays-by-name"


class _Resource(Schema):
    cpu: str = ""
    memory: str = ""
    ephemeral_storage: str = ""


class _Role(Schema):
    replicas: Count = 0
    resource: _Resource = field(default_factory=_Resource)
    resources: ResourceRequirements = field(default_factory=ResourceRequirements)
    pod_template: dict[str, Any] = {}


class _JobSpec(Schema):
    parallelism: Count = 0
    state: str = ""


class _Spec(Schema):
    job_manager: _Role = field(default_factory=_Role)
    task_manager: _Role = field(default_factory=_Role)
    job: _JobSpec = field(default_factory=_JobSpec)
    pod_template: dict[str, Any] = {}
    flink_configuration: dict[str, Any] = {}
    mode: Literal["native", "standalone"] = "native"


class _Status(Schema):
    job_manager_deployment_status: str = ""
    job_status: _JobSpec = field(default_factory=_JobSpec)


class _Deployment(Schema):
    spec: _Spec | None = None
    status: _Status = field(default_factory=_Status)


def read(manifest: Manifest) -> Reading:
    found = manifest.decode(_Deployment)
    if (spec := found.spec) is None:
        return Reading((), (Gang(manifest.id, ()),))
    conf = dict(_flattened(spec.flink_configuration))
    slots = _count(conf, "taskmanager.numberOfTaskSlots")
    parallelism = spec.job.parallelism or _count(conf, "parallelism.default")
    parts = (
        _part(manifest, spec, conf, "jobManager", spec.job_manager, 1),
        _part(manifest, spec, conf, "taskManager", spec.task_manager, -(-parallelism // slots)),
    )
    finished = found.status.job_status.state in ("FINISHED", "FAILED", "CANCELED")
    launched = finished or found.status.job_manager_deployment_status in ("READY", "DEPLOYED_NOT_READY")
    # Once it runs, Flink decides how many task managers there are, and needs them all.
    gang = Gang(manifest.id, parts) if launched else rigid(manifest.id, parts)
    objects = {"count/deployments.apps": 1 if spec.mode == "native" else 2}
    return Reading(parts, (gang,), objects, suspended=spec.job.state == "suspended", launched=launched)


def _flattened(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Settings may be nested, or written with dots."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, ";".join(map(str, value)) if isinstance(value, list) else str(value).strip()


def _count(conf: dict[str, str], key: str) -> int:
    if not (count := whole(conf.get(key, "1"), f"{_CONF}.{key}")):
        raise FieldError(f"{_CONF}.{key}", "must be at least 1")
    return count


def _part(manifest: Manifest, spec: _Spec, conf: dict[str, str], key: str, role: _Role, default: int) -> Part:
    name, path = key.lower(), f"spec.{key}.podTemplate" if role.pod_template else "spec.podTemplate"
    merged = _merged(spec.pod_template, role.pod_template, bool(flag(conf.get(_MERGE_BY_NAME, ""))))
    with at(path):
        template = containing(decode(msgspec.json.encode(merged), PodTemplate), _MAIN)
    own = prefixed(conf, f"kubernetes.{name}.")
    tolerations = (_pairs(text) for text in own.get("tolerations", "").split(";") if text)
    with at(f"{_CONF}.kubernetes.{name}.tolerations"):
        tolerated = [decode(msgspec.json.encode(pairs), TolerationSpec) for pairs in tolerations]
    pod = replace(
        template.spec,
        node_selector=template.spec.node_selector | _map(own, "node-selector"),
        tolerations=(*template.spec.tolerations, *tolerated),
    )
    kind = FLINK_NATIVE if spec.mode == "native" else FLINK_STANDALONE
    labels = _map(own, "labels") | {"type": kind, "app": manifest.meta.name, "component": name}
    pods = part(
        name,
        role.replicas or default,
        replace(template, spec=pod),
        path,
        labels,
        essential=key == "jobManager",
    )
    requests, limits = _resources(conf, key, role)
    pods = pods.with_resources(_MAIN, requests, limits)
    return pods if MEMORY in requests else pods.lacking(f"memory of the {name}, which the spec does not give")


def _pairs(text: str) -> dict[str, str]:
    """Reads `key:value,key:value`."""
    return {key.strip(): value.strip() for key, _, value in (p.partition(":") for p in text.split(",") if p)}


def _map(conf: dict[str, str], key: str) -> dict[str, str]:
    return _pairs(conf.get(key, "")) | prefixed(conf, f"{key}.")


def _merged(base: Any, over: Any, by_name: bool) -> Any:
    """As the operator merges pod templates: lists go by position, unless it is told to go by name."""
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merged(base.get(key), value, by_name) for key, value in over.items()}
    if not isinstance(base, list) or not isinstance(over, list):
        return base if over is None else over
    named = by_name and all(isinstance(item, dict) and "name" in item for item in (*base, *over))
    old, new = (
        {str(item["name"] if named else i): item for i, item in enumerate(items)} for items in (base, over)
    )
    return list(_merged(old, new, by_name).values())


def _resources(conf: dict[str, str], key: str, role: _Role) -> tuple[Resources, Resources]:
    """`resources` overrides the older `resource`, and both override the configuration."""
    name, path = key.lower(), f"spec.{key}"
    limits = resources(role.resources.limits, f"{path}.resources.limits")
    requests = limits | resources(role.resources.requests, f"{path}.resources.requests")
    if not requests:
        requests = _resource(role.resource, f"{path}.resource")
    requests = _configured(conf, name) | requests
    for resource in (CPU, MEMORY):
        if resource in requests and resource not in limits:
            setting = f"kubernetes.{name}.{resource}.limit-factor"
            thousandths = quantity(CPU, conf.get(setting, "1"), f"{_CONF}.{setting}")
            limits[resource] = min(math.ceil(requests[resource] * thousandths / 1000), LARGEST)
    return requests, {r: n for r, n in requests.items() if r not in (CPU, MEMORY)} | limits


def _resource(written: _Resource, path: str) -> Resources:
    found = {CPU: quantity(CPU, written.cpu, f"{path}.cpu")} if written.cpu else {}
    if written.memory:
        found[MEMORY] = _memory(written.memory, f"{path}.memory")
    if written.ephemeral_storage:
        found["ephemeral-storage"] = quantity(
            "storage", written.ephemeral_storage, f"{path}.ephemeralStorage"
        )
    return found


def _configured(conf: dict[str, str], name: str) -> Resources:
    """Without a setting, a job manager has one core, and a task manager one for each slot."""
    keys = [f"{name}.cpu.cores", f"kubernetes.{name}.cpu.amount", f"kubernetes.{name}.cpu"]
    cpu = next((key for key in (*keys, f"{name}.numberOfTaskSlots") if key in conf), "")
    found = {CPU: quantity(CPU, conf.get(cpu, "1"), f"{_CONF}.{cpu}")}
    if (key := f"{name}.memory.process.size") in conf:
        found[MEMORY] = _memory(conf[key], f"{_CONF}.{key}")
    for device in (
        filter(None, conf.get("external-resources", "").split(";")) if name == "taskmanager" else ()
    ):
        prefix = f"external-resource.{device.strip()}"
        if resource := conf.get(f"{prefix}.kubernetes.config-key"):
            found[resource] = whole(conf.get(f"{prefix}.amount", "0"), f"{_CONF}.{prefix}.amount")
    return found


def _memory(text: str, path: str) -> int:
    """Flink's units (`2048m`, `2 gb`), else a Kubernetes quantity (`2Gi`, `1.5g`), in whole mebibytes."""
    if match := _SIZE.fullmatch(text.lower()):
        size = int(match[1]) << 10 * "bkmgt".index((match[2] or match[3] or "b")[0])
    else:
        size = quantity(MEMORY, text.replace(" ", "").upper().removesuffix("B").replace("I", "i"), path)
    if size < 1 << 20:
        raise FieldError(path, f"{text[:60]!r} is less than a mebibyte; write a unit, as in 2048m or 2g")
    return min(size, LARGEST) >> 20 << 20
