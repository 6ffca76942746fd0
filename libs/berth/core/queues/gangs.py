"""Which of a job's pods must start together, and which must leave together."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice

from berth.core.model.jobs import Job
from berth.core.model.pods import Pod

MAX_CHOICES = 32


def is_whole(job: Job, pods: Sequence[Pod]) -> bool:
    """Whether these pods are enough for the job to run. That essential pods are among them is not checked."""
    if len(pods) < job.minimum:
        return False
    return not job.role_minimums or Counter(job.role_minimums) <= Counter(pod.role for pod in pods)


class Backlog:
    """A job's pending pods, sorted into kinds whose members are alike: essential first, then the smallest."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._kinds = [list(job.pending)]
        if len(job.pending) > 1:
            kinds = defaultdict[Hashable, list[Pod]](list)
            for pod in sorted(job.pending, key=lambda p: (not p.essential, _bulk(p), len(p.name), p.name)):
                kinds[pod.essential, pod.role, frozenset(pod.requests.items()), pod.constraints].append(pod)
            self._kinds = list(kinds.values())

    def __len__(self) -> int:
        return sum(map(len, self._kinds))

    def remove(self, pods: Iterable[Pod]) -> None:
        placed = set(map(id, pods))
        self._kinds = [left for kind in self._kinds if (left := [p for p in kind if id(p) not in placed])]

    def choices(self, present: Sequence[Pod]) -> Iterator[list[Pod]]:
        """The pods that could start next: what the minimum lacks, else one further pod.

        Where pods differ there are several choices. There is none while too few pods exist.
        """
        job, fixed, optional = self._job, [], []
        lacking = dict(job.role_minimums)
        for pod in present if lacking else ():
            lacking[pod.role] = lacking.get(pod.role, 0) - 1
        for kind in self._kinds:
            role = kind[0].role
            count = len(kind) if kind[0].essential else max(0, min(len(kind), lacking.get(role, 0)))
            lacking[role] = lacking.get(role, 0) - count
            fixed += kind[:count]
            optional.append(kind[count:])
        if all(count <= 0 for count in lacking.values()):
            more = max(job.minimum - len(present) - len(fixed), 0 if fixed else 1)
            for chosen in islice(_choose(optional, more), MAX_CHOICES):
                yield fixed + chosen


def _bulk(pod: Pod) -> list[int]:
    """Extended resources first, then cpu and memory."""
    extended = sum(amount for resource, amount in pod.requests.items() if "/" in resource)
    return [extended, pod.requests.get("cpu", 0), pod.requests.get("memory", 0)]


def _choose(kinds: Sequence[list[Pod]], count: int) -> Iterator[list[Pod]]:
    """Every way to take `count` pods, pods of a kind being alike; most of the earlier kinds first."""
    sizes = [len(kind) for kind in kinds]
    taken, start, left = [0] * len(kinds), 0, count
    while left <= sum(sizes[start:]):
        for i in range(start, len(kinds)):
            taken[i] = min(sizes[i], left)
            left -= taken[i]
        yield [pod for kind, n in zip(kinds, taken, strict=True) for pod in kind[:n]]
        unused = 0
        for start in range(len(kinds) - 1, 0, -1):
            left, unused = left + taken[start], unused + sizes[start] - taken[start]
            if taken[start - 1] and unused:
                taken[start - 1] -= 1
                left += 1
                break
        else:
            return


def leaving_with(job: Job, running: Sequence[Pod], pod: Pod) -> Sequence[Pod]:
    """R5: the pod alone if it is surplus, else everything of the job that still runs."""
    if job.rests_on(pod) or len(running) <= job.minimum:
        return running
    if job.role_minimums and not is_whole(job, [other for other in running if other is not pod]):
        return running
    return [pod]


def core_of(job: Job, pods: Sequence[Pod]) -> list[Pod]:
    """The pods that make up the minimum, preferring the earlier."""
    if len(pods) <= job.minimum:
        return list(pods)
    lacking, core, rest = Counter(job.role_minimums), [], []
    for pod in sorted(pods, key=lambda pod: not job.rests_on(pod)):
        if job.rests_on(pod) or lacking[pod.role] > 0:
            lacking[pod.role] -= 1
            core.append(pod)
        else:
            rest.append(pod)
    return core + rest[: max(0, job.minimum - len(core))]
