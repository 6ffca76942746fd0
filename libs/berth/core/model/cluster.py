"""A snapshot of one cluster. A change makes a new snapshot, which shares what did not change."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from operator import is_
from typing import Any, TypeVar, cast, get_args

from berth.core.model.base import Record
from berth.core.model.defaults import Defaults
from berth.core.model.fleet import Fleet
from berth.core.model.jobs import Job, assemble
from berth.core.model.nodes import MemberCluster, Node
from berth.core.model.occupancy import Occupancy, Residents, residents, traits
from berth.core.model.pods import Group, Owner, Pod
from berth.core.model.policies import (
    Brake,
    Budget,
    LimitRange,
    Namespace,
    PriorityClass,
    Problem,
    Quota,
    RuntimeClass,
    StorageClass,
    Volume,
    VolumeClaim,
)
from berth.core.model.quantities import CPU, MEMORY, PODS
from berth.core.model.queues import Queue, Route, Tree

AnyRecord = (
    Node | Pod | Group | Owner | Queue | Tree | Route | Namespace | PriorityClass | RuntimeClass | Quota
    | LimitRange | Budget | VolumeClaim | Volume | StorageClass | MemberCluster | Problem | Brake
)  # fmt: skip
Ref = tuple[str, str]
"""The name of a record's type, and its key."""

R = TypeVar("R", bound=Record)
T = TypeVar("T")
_Edits = dict[str, Any]  # key -> the new record, or None once it is gone
_DEFAULTING = ("PriorityClass", "RuntimeClass", "LimitRange", "Route")


def ref(record: Record) -> Ref:
    return type(record).__name__, record.key


class Cluster:
    """`Cluster(name).updated(records)` makes one. Nothing in it depends on the order of the records."""

    def __init__(self, name: str = "default") -> None:
        self.name = name
        self.defaults = Defaults((), (), (), ())
        self.fleet = Fleet((), (CPU, MEMORY, PODS))
        self.jobs: dict[str, Job] = {}
        self.waiting: dict[str, Job] = {}
        """The jobs that have a pending pod."""
        self.repelling: dict[str, Pod] = {}
        """The bound pods that have a required anti-affinity."""
        self._records: dict[str, dict[str, Any]] = {kind.__name__: {} for kind in get_args(AnyRecord)}
        self._members: dict[str, tuple[Pod, ...]] = {}
        self._groups: dict[str, tuple[Group, ...]] = {}
        self._bound: dict[str, tuple[Pod, ...]] = {}
        self._residents: dict[str, Residents] = {}
        self._queue_numbers = {"": 0}
        self._occupancy: Occupancy | None = None
        self._cache: dict[object, tuple[list[object], Any]] = {}

    def of(self, kind: type[R]) -> Mapping[str, R]:
        """The records of one type, by key, in no particular order."""
        return self._records[kind.__name__]

    def cached(self, make: Callable[["Cluster"], T], *kinds: type[Record]) -> T:
        """`make(self)`, reused by later snapshots for as long as no record of these types changes."""
        sources: list[object] = [self.of(kind) for kind in kinds]
        entry = self._cache.get(make)
        if entry is None or not all(map(is_, entry[0], sources)):
            entry = self._cache[make] = sources, make(self)
        return cast(T, entry[1])

    def records(self) -> Iterator[AnyRecord]:
        for records in self._records.values():
            yield from records.values()

    def groups_of(self, job_id: str) -> tuple[Group, ...]:
        return self._groups.get(job_id, ())

    def pods_on(self, node: str) -> tuple[Pod, ...]:
        """The pods that occupy a node, terminating ones included, in name order."""
        return self._residents[node].pods if node in self._residents else ()

    @property
    def occupancy(self) -> Occupancy:
        if self._occupancy is None:
            self._occupancy = Occupancy(self.fleet, self._residents, self._queue_numbers)
        return self._occupancy

    def updated(self, put: Iterable[Record] = (), drop: Iterable[Ref] = ()) -> "Cluster":
        """The snapshot after dropping some records and then putting others."""
        wanted: dict[Ref, Record | None] = dict.fromkeys(drop) | {ref(record): record for record in put}
        edits: dict[str, _Edits] = defaultdict(dict)
        for (kind, key), record in wanted.items():
            if self._records[kind].get(key) != record:
                edits[kind][key] = record
        if not edits:
            return self
        new = copy(self)
        new._cache = self._cache.copy()
        new._records = self._records | {kind: _edited(self._records[kind], e) for kind, e in edits.items()}
        new._reindex(self, edits)
        return new

    def _reindex(self, old: "Cluster", edits: dict[str, _Edits]) -> None:
        pods = edits["Pod"]
        self._members, jobs = _regrouped(old._members, old.of(Pod), pods, lambda pod: pod.job_id)
        self._groups, grouped = _regrouped(
            old._groups, old.of(Group), edits["Group"], lambda group: group.job
        )
        self._bound, nodes = _regrouped(old._bound, old.of(Pod), pods, lambda p: p.node if p.occupies else "")
        repelling = {
            k: p if p and p.occupies and p.constraints.anti_affinity else None for k, p in pods.items()
        }
        self.repelling = _edited(old.repelling, repelling)
        if any(edits[kind] for kind in _DEFAULTING):
            self.defaults = Defaults(*(self._records[kind].values() for kind in _DEFAULTING))
            jobs = {*jobs, *self._members, *self._groups}
        nodes |= self._reassemble(jobs | grouped)

        seen = {r for node in edits["Node"].values() if node for r in node.allocatable}
        seen |= {r for pod in pods.values() if pod and pod.node for r in pod.requests}
        added = sorted(seen - set(old.fleet.resources))
        if added or edits["Node"]:
            self.fleet = Fleet(self.of(Node).values(), [*old.fleet.resources, *added])
        if added:
            nodes |= self._bound.keys()
        if nodes or self.fleet is not old.fleet:
            self._residents = _edited(old._residents, {node: self._residents_of(node) for node in nodes})
            self._occupancy = None

    def _reassemble(self, job_ids: set[str]) -> set[str]:
        """Rebuilds jobs, and returns the nodes whose rows that outdates."""
        jobs = {
            i: assemble(i, self._members.get(i, ()), self._groups.get(i, ()), self.defaults) for i in job_ids
        }
        nodes: set[str] = set()
        for job in filter(None, jobs.values()):
            was = self.jobs.get(job.id)
            if was and traits(was) != traits(job):
                nodes.update(pod.node for pod in job.running)
        self.jobs = _edited(self.jobs, jobs)
        self.waiting = _edited(
            self.waiting, {i: job if job and job.pending else None for i, job in jobs.items()}
        )
        if added := sorted({job.queue for job in jobs.values() if job} - self._queue_numbers.keys()):
            self._queue_numbers = {name: i for i, name in enumerate([*self._queue_numbers, *added])}
            self._occupancy = None
        return nodes

    def _residents_of(self, node: str) -> Residents | None:
        pods = self._bound.get(node)
        return residents(pods, self.jobs, self._queue_numbers, self.fleet.resources) if pods else None


def _edited(old: dict[str, Any], edits: _Edits) -> dict[str, Any]:
    if not edits:
        return old
    new = old.copy()
    for key, value in edits.items():
        if value is None:
            new.pop(key, None)
        else:
            new[key] = value
    return new


def _regrouped(
    index: dict[str, tuple[R, ...]], old: Mapping[str, R], edits: _Edits, home: Callable[[R], str]
) -> tuple[dict[str, tuple[R, ...]], set[str]]:
    """An index of records by their home (none if empty) after the edits, and the homes that changed."""
    arrivals: dict[str, list[R]] = defaultdict(list)
    for record in filter(None, edits.values()):
        arrivals[home(record)].append(record)
    changed = ({home(old[key]) for key in edits if key in old} | arrivals.keys()) - {""}
    homes = {h: (*(r for r in index.get(h, ()) if r.key not in edits), *arrivals[h]) or None for h in changed}
    return _edited(index, homes), changed
