"""A Reading as a question (a Workload), or as part of a cluster's state (Groups)."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from berth.core.model.base import object_id
from berth.core.model.pods import Group
from berth.core.model.workloads import Component, Workload
from berth.manifests import marks
from berth.manifests.errors import FieldError, warn
from berth.manifests.objects import Manifest, Meta
from berth.manifests.templates import check_replicas
from berth.manifests.workloads.gangs import POD_GROUP_KEYS, job_of_group
from berth.manifests.workloads.reading import Gang, Part, Reading, pods_in

MAX_COMPONENTS = 256
MAX_JOBS = 10_000

_PARENTS = ("RayJob/", "RayService/")


def workload(manifest: Manifest, reading: Reading) -> Workload:
    if not reading.parts:
        raise FieldError("spec", "it describes no pods")
    if len(reading.parts) > MAX_COMPONENTS:
        raise FieldError("spec", f"{len(reading.parts)} components; berth takes up to {MAX_COMPONENTS}")
    check_replicas(pods_in(reading.parts), "spec")
    kind, meta = manifest.kind, manifest.meta
    objects = ({f"count/{kind.resource}": 1} if kind.plural else {}) | reading.objects
    return Workload(meta.namespace, meta.name, _components(reading.parts), kind.kind, objects)


def groups(manifest: Manifest, reading: Reading) -> list[Group]:
    check_replicas(pods_in(reading.parts), "spec")
    found = [_group(manifest, reading, gang) for gang in reading.gangs]
    if (parent := manifest.meta.owner).startswith(_PARENTS):  # this object speaks for its parent's pods now
        found.append(Group(f"{manifest.id}#parent", parent, marks.OPERATOR_RANK, dormant=True))
    return found


def singly(manifest: Manifest, reading: Reading) -> Reading:
    """The reading, with each pod as a job of its own."""
    check_jobs(count := pods_in(reading.parts))
    meta = manifest.meta
    passed_on = reading.gangs or marks.KUEUE_QUEUE in meta.labels
    if marks.queue(meta) and not passed_on and not _first_queue(part.meta for part in reading.parts):
        warn("metadata: real pods will not inherit this queue; name it in the pod template")
    pods = [part.having(replicas=1) for part in reading.parts for _ in range(part.replicas)]
    job = object_id("Pod", meta.namespace, meta.name)
    gangs = (Gang(f"{job}-{i}" if count > 1 else job, (pod,), 1) for i, pod in enumerate(pods))
    return reading._replace(gangs=tuple(gangs))


def check_jobs(count: int) -> None:
    if count > MAX_JOBS:
        raise FieldError("spec", f"it makes {count:,} jobs; berth takes up to {MAX_JOBS:,} from one object")


def _group(manifest: Manifest, reading: Reading, gang: Gang) -> Group:
    """Templates last only until the operator has made its pods, so that no stand-in doubles a real pod."""
    meta, pods = manifest.meta, [part.meta for part in gang.parts]
    queued = marks.KUEUE_QUEUE in meta.labels  # Kueue suspends a job while it waits
    dormant = bool(gang.parts) and (reading.launched or (reading.suspended and not queued))
    surplus = gang.minimum is not None and gang.minimum < pods_in(gang.parts)
    named = next(filter(None, (pod.first(POD_GROUP_KEYS)[1] for pod in pods)), "")
    group = marks.group(
        manifest,
        job_of_group(meta.namespace, named, None) if named else gang.job,
        marks.OPERATOR_RANK,
        minimum=gang.minimum,
        role_minimums={role: count for role, count in gang.roles.items() if count and surplus},
        components=() if dormant else _components(gang.parts),
        queue=reading.queue,
        priority_class=reading.priority_class,
        dormant=dormant,
    )
    return replace(
        group,
        source=f"{group.source}#{gang.job}",
        queue=group.queue or _first_queue(pods) or reading.default_queue,
        within=group.within or gang.within or next(filter(None, map(marks.within, pods)), ""),
    )


def _first_queue(pods: Iterable[Meta]) -> str:
    return next(filter(None, map(marks.queue, pods)), "")


def _components(parts: tuple[Part, ...]) -> tuple[Component, ...]:
    for name, count in Counter(part.name for part in parts).items():
        if count > 1:
            raise FieldError("spec", f"{count} components are named {name!r}")
    return tuple(part.component for part in parts if part.replicas)
