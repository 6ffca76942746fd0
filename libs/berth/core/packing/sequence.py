"""Places replicas greedily, in batches that kube-scheduler could bind one by one, so every tie holds."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from berth.core.model.fleet import Ints
from berth.core.packing.neighbours import Skew, by_domain, sharing
from berth.core.packing.puzzle import Puzzle, first_of
from berth.core.packing.ties import Apart, Balance, Beside, Tie
from berth.core.packing.work import Work

_STEPS_A_BATCH = 50_000


class Sequencer:
    def __init__(self, puzzle: Puzzle, ties: Sequence[Tie], work: Work) -> None:
        self._puzzle, self._ties, self._work = puzzle, ties, work
        shares = puzzle.room / np.maximum(puzzle.room.max(axis=1, keepdims=True), 1)
        self._tightest_first = np.argsort(shares.sum(axis=0), kind="stable")
        self.order: list[int] = np.argsort(puzzle.caps.sum(axis=1) / puzzle.replicas, kind="stable").tolist()
        """The components, the one with the least room first."""

    def place(self, sets: int, guide: Ints | None = None) -> Ints | None:
        """Exactly that many sets. It follows the guide, then uses the room beside it, then any room."""
        puzzle, demand = self._puzzle, sets * self._puzzle.replicas
        limits = [puzzle.caps]
        if guide is not None:
            limits[:0] = guide, guide + np.array([puzzle.spare(c, guide) for c in range(len(demand))])
        tied = {tie.component for tie in self._ties}
        tied |= {c for tie in self._ties for c in np.flatnonzero(tie.others).tolist()}
        placed = np.zeros_like(puzzle.caps)
        for group in ([c for c in self.order if c in tied], [c for c in self.order if c not in tied]):
            for limit in limits:
                self.extend(placed, demand, group, limit)
            if (placed[group].sum(axis=1) < demand[group]).any():
                return None
        return placed

    def extend(self, placed: Ints, demand: Ints, components: Sequence[int], limit: Ints) -> None:
        """Adds to `placed` while it can. Two passes are free, so that some answer never needs budget."""
        passes, reserve = 0, self._work.left * 7 // 8
        steps = len(components) * (_STEPS_A_BATCH + 40 * placed.shape[1])
        while passes < 2 or (self._work.left > reserve and self._work.spend(steps)):
            before = placed.sum()
            for c in components:
                if wanted := int(demand[c] - placed[c].sum()):
                    placed[c] += self._batch(c, placed, limit[c], wanted)
            if placed.sum() == before or not self._ties:
                return
            passes += 1

    def _batch(self, c: int, placed: Ints, limit: Ints, wanted: int) -> Ints:
        free = np.clip(limit - placed[c], 0, self._puzzle.spare(c, placed))
        mine = [tie for tie in self._ties if tie.component == c]
        spreads = [tie for tie in mine if isinstance(tie, Balance) and tie.others[c]]
        widest = min(spreads, key=lambda tie: len(tie.skew.counts), default=None)
        for tie in mine:
            free *= tie.skew.domains >= 0 if tie is widest else tie.open(placed)
            if isinstance(tie, Beside) and tie.now(placed).unfounded:
                wanted = 1
        free, order = self._pioneers(c, placed, free)
        skew = widest.now(placed) if widest else None
        if skew is not None:
            order = order[np.argsort(np.append(skew.counts, 0)[skew.domains[order]], kind="stable")]
        for tie in mine:
            if tie is not widest and tie.others[c]:
                free = _rationed(free, order, tie, placed)
        if skew is not None:
            return _each_domain(free, order, skew.domains, _levelled(skew, free, wanted))
        free[order] = first_of(free[order], wanted)
        return free

    def _pioneers(self, c: int, placed: Ints, free: Ints) -> tuple[Ints, Ints]:
        """A component that others must be beside first opens the domains with the most room for them."""
        for tie in self._ties:
            if isinstance(tie, Beside) and tie.leaders[c]:
                domains = tie.affinity.domains[0]
                room = np.append(by_domain(domains, self._puzzle.spare(tie.component, placed)), 0)[domains]
                closed = free * (room > 0) * ~sharing(domains, tie.now(placed).companions)
                if closed.any():
                    order = self._tightest_first[np.argsort(-room[self._tightest_first], kind="stable")]
                    return _each_domain(closed, order, domains, 1), order
        return free, self._tightest_first


def _rationed(free: Ints, order: Ints, tie: Tie, placed: Ints) -> Ints:
    """What is left of a batch if the tie is to hold for its last replica too."""
    if isinstance(tie, Apart):
        return _each_domain(free, order, tie.domains, 1)
    if isinstance(tie, Balance):
        skew = tie.now(placed)
        return _each_domain(free, order, skew.domains, skew.least + skew.allowance + 1 - skew.counts)
    return free


def _levelled(skew: Skew, free: Ints, wanted: int) -> Ints:
    """How many replicas each domain gets, if each goes to the domain that has the fewest."""
    room = by_domain(skew.domains, free)

    def up_to(level: int) -> Ints:
        return np.asarray(np.clip(level - skew.counts, 0, room))

    top = skew.after(free).least + skew.allowance + 1
    level = bisect_left(range(top), wanted, key=lambda level: up_to(level).sum())
    below = up_to(level - 1)
    return below + first_of(up_to(level) - below, wanted - int(below.sum()))


def _each_domain(free: Ints, order: Ints, domains: Ints, quotas: Ints | int) -> Ints:
    """Cuts each domain's counts off at its quota, favouring the nodes early in `order`."""
    order = order[domains[order] >= 0]
    order = order[np.argsort(domains[order], kind="stable")]
    totals, kept = by_domain(domains, free), free.copy()
    kept[order] = first_of(free[order], (np.cumsum(totals) - totals + quotas)[domains[order]])
    return kept
