"""A seeded, busy GPU cluster of any size: 30 pods a node, queues on three levels, a few of them far over."""

import random
from collections.abc import Iterator
from itertools import accumulate

from berth.core.model.base import Record
from berth.core.model.nodes import Node
from berth.core.model.pods import Group, Pod
from berth.core.model.quantities import Resources
from berth.core.model.queues import Queue

GPU, GI = "nvidia.com/gpu", 1 << 30
NOW = 1_800_000_000.0
NODE = {"cpu": 128_000, "memory": 1024 * GI, GPU: 8, "pods": 110}
PODS_A_NODE = 30
PRIORITIES = (0, 0, 0, 10, 100)


def shape(cores: int, gpus: int = 0) -> Resources:
    return {"cpu": cores * 1000, "memory": cores * 6 * GI, **({GPU: gpus} if gpus else {}), "pods": 1}


class Synthetic:
    def __init__(self, nodes: int, seed: int = 1) -> None:
        self._random, self._nodes = random.Random(seed), nodes
        self._departments = max(2, nodes // 50)
        self.teams = [f"team-{d}-{t}" for d in range(self._departments) for t in range(9)]
        self._appetites = list(accumulate(self._random.lognormvariate(0, 0.6) for _ in self.teams))
        self._jobs = 0

    def records(self) -> Iterator[Record]:
        """Nodes, queues that each deserve an equal part of them, and pods that fill 97% of the GPUs."""
        names = [f"node-{i:05}" for i in range(self._nodes)]
        yield from (Node(name, NODE, {"kubernetes.io/hostname": name}) for name in names)
        deserved = {r: amount * self._nodes // len(self.teams) for r, amount in NODE.items() if r != "pods"}
        yield from (Queue(f"org-{o}") for o in range(min(10, self._departments)))
        yield from (Queue(f"dept-{d}", f"org-{d % 10}") for d in range(self._departments))
        yield from (Queue(team, f"dept-{team.split('-')[1]}", deserved=deserved) for team in self.teams)
        seats: dict[tuple[int, int], list[str]] = {}
        for name in names:
            for size in self._filling():
                seats.setdefault(size, []).append(name)
        for size, places in seats.items():
            self._random.shuffle(places)
            while places:
                count = self._random.choice((1, 1, 1, 2, 4, 8))
                team = self._random.choices(self.teams, cum_weights=self._appetites)[0]
                yield from self.job(
                    team, shape(*size), [places.pop() for _ in range(min(count, len(places)))]
                )

    def backlog(self, jobs: int) -> Iterator[Record]:
        """Waiting gangs of 1 to 4 pods in any queue; two in five want GPUs."""
        sizes = [(1, 0), (2, 0), (2, 0), (3, 0), (4, 0), (8, 0), (4, 1), (6, 1), (8, 2), (16, 4)]
        for _ in range(jobs):
            size, count = self._random.choice(sizes), self._random.choice((1, 1, 1, 2, 4))
            yield from self.job(self._random.choice(self.teams), shape(*size), [""] * count)

    def job(self, queue: str, requests: Resources, nodes: list[str]) -> Iterator[Record]:
        self._jobs += 1
        name = f"job-{self._jobs}"
        job, priority = f"PodGroup/{queue}/{name}", self._random.choice(PRIORITIES)
        created = NOW - self._random.randrange(86_400 if nodes[0] else 600)
        yield Group(job, job, minimum=len(nodes), queue=queue, priority=priority, created=created)
        for i, node in enumerate(nodes):
            yield Pod(queue, f"{name}-{i}", requests, node, labels={"job": name}, created=created, job=job)

    def _filling(self) -> list[tuple[int, int]]:
        sizes, left = [], 7 if self._random.random() < 0.24 else 8
        while left:
            gpus = self._random.choice([n for n in (1, 1, 1, 2, 4) if n <= left])
            sizes.append((4 * gpus, gpus))
            left -= gpus
        return sizes + [(self._random.choice((2, 3, 4, 5)), 0) for _ in range(PODS_A_NODE - len(sizes))]
