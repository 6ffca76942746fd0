"""A job: the pods that start and leave together, joined with what their groups say of them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import Any

import msgspec

from berth.core.model.base import Value
from berth.core.model.defaults import Defaults
from berth.core.model.pods import Group, Pod


class Job(Value, frozen=True):
    id: str
    queue: str  # empty for none; the queue need not exist
    running: tuple[Pod, ...]  # bound and not terminating
    pending: tuple[Pod, ...]
    minimum: int  # less the pods that have succeeded
    priority: int
    preemptible: bool  # false if any one of its groups or every one of its pods says so
    may_preempt: bool
    created: float | None
    role_minimums: dict[str, int] = {}
    within: str = ""
    owner: str = ""
    evicted_at: float | None = None
    admitted: bool = False
    group_missing: bool = False  # so its minimum is unknown
    unmodelled: tuple[str, ...] = ()
    mixed: bool = False  # its pods do not all request the same resources
    gated: bool = False  # some pending pod waits behind berth's gate
    released: bool = False  # some pending pod has been let through it

    @property
    def kind(self) -> str:
        return self.id.partition("/")[0]

    @property
    def name(self) -> str:
        return self.id.partition("/")[2]

    @property
    def tied(self) -> int:
        """How many pods leave when an ordinary one must."""
        return len(self.running) if len(self.running) <= self.minimum else 1

    def rests_on(self, pod: Pod) -> bool:
        """Whether the pod is a driver or head: marked as one, or the pod that the job is named after."""
        return pod.essential or not pod.job

    def pins(self, pod: Pod) -> bool:
        """Whether the pod is non-preemptible."""
        return not self.preemptible or pod.preemptible is False


def assemble(job_id: str, pods: Sequence[Pod], groups: Sequence[Group], defaults: Defaults) -> Job | None:
    """The job of these pods and groups, or None when nothing of it runs or waits."""
    group = _merged(groups) if groups else _NO_GROUP
    live = sorted((pod for pod in pods if pod.phase == "active"), key=lambda pod: pod.name)
    done = Counter(pod.role for pod in pods if pod.phase == "succeeded")
    minimum = _minimum(group, live, done.total())
    roles = {role: n - done[role] for role, n in group.role_minimums.items() if n > done[role]}
    if group.components and not group.dormant:
        live += _expected(group, live, done, minimum, roles, defaults)
    if not live:
        return None
    ranks = [defaults.priority(pod.priority, pod.priority_class) for pod in live]
    priority = max(value for value, _ in ranks)
    may_preempt = all(allowed for _, allowed in ranks) and all(pod.may_preempt for pod in live)
    if group.priority is not None or defaults.has_priority_class(group.priority_class):
        priority, allowed = defaults.priority(group.priority, group.priority_class)
        may_preempt = may_preempt and allowed
    first = live[0]
    named = group.queue or next((pod.queue for pod in live if pod.queue), "")
    created = [pod.created for pod in live if pod.created is not None]
    evictions = [group.evicted_at for group in groups] + [pod.evicted_at for pod in live]
    return Job(
        id=job_id,
        queue=""
        if first.reserved
        else defaults.queue(named, first.namespace, {**group.labels, **first.labels}),
        running=tuple(pod for pod in live if pod.node),
        pending=tuple(pod for pod in live if not pod.node),
        minimum=minimum,
        priority=priority,
        preemptible=group.preemptible is not False and any(pod.preemptible is not False for pod in live),
        may_preempt=may_preempt,
        created=min(created, default=None) if group.created is None else group.created,
        role_minimums=roles or _NO_GROUP.role_minimums,
        within=group.within or next((pod.within for pod in live if pod.within), ""),
        owner=next((pod.owner for pod in live if pod.owner), group.owner),
        evicted_at=max(filter(None, evictions), default=None),
        admitted=group.admitted,
        mixed=any(pod.requests.keys() != first.requests.keys() for pod in live),
        gated=any(pod.gated for pod in live),
        released=any(pod.release and not pod.node for pod in live),
        unmodelled=group.unmodelled,
        group_missing=not groups and any(pod.minimum == "unknown" for pod in live),
    )


_NO_GROUP = Group("", "")


def _merged(groups: Sequence[Group]) -> Group:
    if len(groups) == 1:
        return groups[0]
    fields: dict[str, Any] = {}
    for group in sorted(groups, key=lambda group: (group.rank, group.source), reverse=True):
        fields |= {k: v for k, v in msgspec.structs.asdict(group).items() if v != getattr(_NO_GROUP, k)}
    return Group(**fields)


def _minimum(group: Group, live: Sequence[Pod], succeeded: int) -> int:
    if group.minimum is not None:
        return max(1, group.minimum - succeeded)
    counts = (pod.minimum - succeeded if isinstance(pod.minimum, int) else len(live) for pod in live)
    return max(1, max(counts, default=1))


def _expected(
    group: Group,
    live: Sequence[Pod],
    done: Counter[str],
    minimum: int,
    roles: dict[str, int],
    defaults: Defaults,
) -> list[Pod]:
    """Stand-ins for the pods that the minimum needs and that have not been created yet."""
    _, namespace, job = group.job.split("/", 2)
    present, taken = Counter(pod.role for pod in live), {pod.name for pod in live}
    known = all(role in {c.name for c in group.components} for role in present)
    wanted = {
        c.name: max(0, roles.get(c.name, int(c.essential and not done[c.name])) - present[c.name])
        if known
        else 0
        for c in group.components
    }
    short = minimum - len(live) - sum(wanted.values())
    result: list[Pod] = []
    for component in group.components:
        left = component.replicas - present[component.name] - done[component.name] - wanted[component.name]
        more = max(0, min(short, left))
        short -= more
        template = defaults.pod(namespace, component)
        for name in islice(_names(f"{job}-{component.name}", taken), wanted[component.name] + more):
            result.append(msgspec.structs.replace(template, name=name, job=group.job))
    return result


def _names(prefix: str, taken: set[str]) -> Iterator[str]:
    return (name for index in count() if (name := f"{prefix}-{index}") not in taken)
