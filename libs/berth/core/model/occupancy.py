"""The pods on nodes as arrays. Each node's rows are built once and reused until one of its pods changes."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from berth.core.model.fleet import Fleet, Ints, Mask, read_only
from berth.core.model.jobs import Job
from berth.core.model.pods import Pod

_QUEUE, _PRIORITY, _STARTED, _TIED, _MIXED, _STANDING, _REQUESTS = range(7)
_MOVABLE, _CRITICAL, _PINNED, _LEAVING = range(4)

JUST_NOW = 2**53
"""Stands for a missing timestamp, which means now, without a look at the clock."""


class Residents(NamedTuple):
    pods: tuple[Pod, ...]
    rows: Ints


def traits(job: Job) -> object:
    """What the rows of a job's pods take from it."""
    return job.queue, job.priority, job.preemptible, job.tied, job.mixed


def residents(
    pods: Sequence[Pod], jobs: Mapping[str, Job], queues: Mapping[str, int], resources: Sequence[str]
) -> Residents:
    ordered = sorted(pods, key=lambda pod: (pod.namespace, pod.name))
    rows = []
    for pod in ordered:
        if pod.phase == "terminating":
            row = [queues[""], 0, 0, 1, False, _LEAVING]
        else:
            job = jobs[pod.job_id]
            standing = _PINNED if job.pins(pod) else _CRITICAL if pod.critical else _MOVABLE
            row = [
                queues[job.queue],
                job.priority,
                int(pod.started or pod.created or JUST_NOW),
                job.tied,
                job.mixed,
                standing,
            ]
        rows.append(row + [pod.requests.get(resource, 0) for resource in resources])
    return Residents(tuple(ordered), np.array(rows, dtype=np.int64))


class Occupancy:
    """One column a bound pod."""

    def __init__(self, fleet: Fleet, by_node: Mapping[str, Residents], queues: Mapping[str, int]) -> None:
        blocks = [block.rows for block in by_node.values()]
        empty = np.empty((0, _REQUESTS + len(fleet.resources)), dtype=np.int64)
        table = np.ascontiguousarray(np.concatenate([empty, *blocks]).T)
        homes = np.array([fleet.index.get(name, len(fleet)) for name in by_node], dtype=np.int64)
        counts = [len(block) for block in blocks]
        self.first = dict(zip(by_node, accumulate(counts, initial=0), strict=False))
        """The column of the first pod on each node. The node's other pods follow it, in name order."""
        self.node: Ints = np.repeat(homes, counts)
        """One past the last node for a pod whose node is not in the state."""
        self.queues = queues
        """The number by which `queue` knows each queue name; the empty name is no queue."""
        self.queue: Ints = table[_QUEUE]
        self.priority: Ints = table[_PRIORITY]
        self.started: Ints = table[_STARTED]
        self.tied: Ints = table[_TIED]
        self.mixed: Mask = table[_MIXED] > 0
        self.movable: Mask = table[_STANDING] == _MOVABLE
        self.pinned: Mask = table[_STANDING] == _PINNED
        self.leaving: Mask = table[_STANDING] == _LEAVING
        self.requests: Ints = table[_REQUESTS:]
        self._nodes = len(fleet)
        self.free: Ints = read_only(fleet.allocatable - self.by_node(slice(None)))
        """Room free now. It is negative where a node is overcommitted."""
        self.freeing: Ints = read_only(self.by_node(self.leaving))
        """Room that terminating pods will give back."""

    def by_node(self, pods: Mask | Ints | slice) -> Ints:
        return self._sum(self.node, self._nodes + 1, pods)[:, :-1].copy()

    def by_queue(self, pods: Mask | Ints | slice) -> Ints:
        return self._sum(self.queue, len(self.queues), pods)

    def _sum(self, bins: Ints, size: int, pods: Mask | Ints | slice) -> Ints:
        sums, chosen = np.zeros((len(self.requests), size), dtype=np.int64), bins[pods]
        for row, amounts in zip(sums, self.requests, strict=True):
            np.add.at(row, chosen, amounts[pods])
        return sums
