"""A Reading as a question (a Workload), or as part of a cluster's state (Groups)."""

from collections import Counter
from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from berth.core.model.base import object_id
from berth.core.model.pods import Group
from berth.core.model.workloads import Component, Workload
from berth.manifests import marks
from berth.manifests.errors import FieldError
from berth.manifests.objects import Manifest, Meta
from berth.manifests.templates import check_replicas
from berth.manifests.workloads.gangs import job_of_group
from berth.manifests.workloads.reading import Gang, Part, Reading, pods_in

MAX_COMPONENTS = 256
MAX_JOBS = 10_000

_PARENTS = ("RayJob/", "RayService/")
_POD_GROUP = (
    "scheduling.k8s.io/group-name",
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
    "pod-group.scheduling.sigs.k8s.io/name",
    "gang.scheduling.koordinator.sh/name",
)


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
    found = [_group(manifest, reading, gang, i) for i, gang in enumerate(reading.gangs)]
    if (parent := manifest.meta.owner).startswith(_PARENTS):  # this object speaks for its parent's pods now
        found.append(Group(f"{manifest.id}#parent", parent, marks.OPERATOR_RANK, dormant=True))
    return found


def singly(manifest: Manifest, reading: Reading) -> Reading:
    """The reading, with each pod as a job of its own."""
    check_jobs(count := pods_in(reading.parts))
    meta = manifest.meta
    pods = [part.having(replicas=1) for part in reading.parts for _ in range(part.replicas)]
    names = [f"{meta.name}-{i}" for i in range(count)] if count > 1 else [meta.name]
    jobs = map(partial(object_id, manifest.kind.kind, meta.namespace), names)
    return reading._replace(gangs=tuple(Gang(job, (pod,), 1) for job, pod in zip(jobs, pods, strict=False)))


def check_jobs(count: int) -> None:
    if count > MAX_JOBS:
        raise FieldError("spec", f"it makes {count:,} jobs; berth takes up to {MAX_JOBS:,} from one object")


def _group(manifest: Manifest, reading: Reading, gang: Gang, index: int) -> Group:
    """Templates last only until the operator has made its pods, so that no stand-in doubles a real pod."""
    meta, pods = manifest.meta, [part.meta for part in gang.parts]
    queued = marks.KUEUE_QUEUE in meta.labels  # Kueue suspends a job while it waits
    dormant = reading.launched or (reading.suspended and not queued)
    surplus = gang.minimum is not None and gang.minimum < pods_in(gang.parts)
    named = next(filter(None, (pod.mark(key) for pod in pods for key in _POD_GROUP)), "")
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
        source=f"{group.source}#{index}" if index else group.source,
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
