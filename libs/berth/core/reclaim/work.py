"""Backtracking within a budget. Work is counted in steps, not seconds, so that every run decides alike."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Steps = Generator["Steps", None, None]
"""A level of a search. It makes a move, yields the next level, and undoes the move when resumed or closed."""

SMALL = 40
"""Up to this many pods that could be victims, a search gets enough work to be exact."""


def explore(level: Steps, stop: Callable[[], bool]) -> bool:
    """Runs a depth-first search without recursion, and says whether it ran to its end."""
    stack = [level]
    while stack and not stop():
        if (deeper := next(stack[-1], None)) is None:
            stack.pop()
        else:
            stack.append(deeper)
    for unfinished in reversed(stack):
        unfinished.close()
    return not stack


def ascending(key: NDArray[Any], *ties: NDArray[Any]) -> Iterator[int]:
    """Indices in the order of the keys. Most searches need the first few, so the rest are sorted late."""
    first = key <= (np.partition(key, 16)[16] if len(key) > 16 else np.inf)
    for chosen in (first, ~first):
        part = np.flatnonzero(chosen)
        yield from map(int, part[np.lexsort([values[part] for values in (*reversed(ties), key)])])


@dataclass(slots=True)
class Work:
    """The steps that one job's search may take."""

    left: int
    polish: int = 0  # how many more to spend on a cheaper claim once one is found
    full: bool = True  # the session had enough left to give the usual amount
    exhausted: bool = False


class Allowance:
    """Shares a session's work among its searches, so that a few hopeless ones cannot use it up."""

    def __init__(self, nodes: int, movable: int, waiting: int) -> None:
        self._nodes = nodes
        self._small = movable <= SMALL
        self._usual = 30_000 if self._small else 2_000 + 4 * nodes
        self._left = 3 * self._usual
        self._polish = 2_000 if movable > 50_000 else 20_000
        self._rivals = min(max(waiting, 4), 100)

    def grant(self, pods: int) -> Work:
        steps = min(self._usual, self._left)
        polish = 5_000 if self._small else self._polish // self._rivals
        self._polish -= 0 if self._small else polish
        return Work(steps + 60 * (pods + 1), polish, full=steps == self._usual)

    def placing(self, pods: int) -> Work:
        """For a placement without victims, which backtracks only where pods differ or mind each other."""
        return Work(pods + (5_000 if self._nodes <= SMALL else 200))

    def charge(self, steps: int) -> None:
        """Counts the steps of a search that found nothing."""
        self._left = max(0, self._left - steps)
