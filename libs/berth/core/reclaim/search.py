"""The cheapest legal claim among given candidates, by branch and bound.

Pods are seated one at a time, each on a node that some victims make room on; then further victims cure what
the queues still lack. The first descent is greedy, and a search that runs to its end is exact.
"""

import heapq
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from berth.core.model.fleet import Ints, Mask
from berth.core.model.quantities import total
from berth.core.reclaim.asks import Shape
from berth.core.reclaim.placement import hardest_first
from berth.core.reclaim.protection import Candidate
from berth.core.reclaim.rules import Reach, Step
from berth.core.reclaim.stock import Floats, Shelf, Stock
from berth.core.reclaim.trial import FREE, Claim, Cost, Trial, plus
from berth.core.reclaim.work import Steps, ascending, explore

_Then = Callable[[], Steps]
_GLANCE = 12
"""Steps that may go astray in sizing up one node, before it is put off until the others have been tried."""


class Search:
    def __init__(self, trial: Trial, stock: Stock, polish: int) -> None:
        self._trial, self._session, self._stock, self._polish = trial, trial.session, stock, polish
        self._cost = FREE
        self._limit = 0
        self.steps = 0
        self.best: Claim | None = None

    def run(self, reach: Reach, shelf: Shelf, region: Mask | None, steps: int) -> bool:
        """Improves on `best`, and says whether every possibility was covered."""
        self._reach, self._shelf, self._region = reach, shelf, region
        self._order = hardest_first(self._trial.ask, self._session.free_later + shelf.room)
        self._seen: set[Hashable] = set()
        if self.best is None:
            self._limit = self.steps + steps
        return explore(self._seat(0), self.spent)

    def spent(self) -> bool:
        return self.steps > self._limit

    def _seat(self, depth: int) -> Steps:
        if depth > 1 and self._been_here():
            return
        if depth == len(self._order):
            yield self._finish()
            return
        i = self._order[depth]
        for node in self._nodes(i):
            self.steps += 1
            yield self._clear(i, node, partial(self._sit, i, node, depth))
            if self.best and self._cost >= self.best.cost:
                return

    def _sit(self, i: int, node: int, depth: int) -> Steps:
        ask = self._trial.ask
        if not ask.social or self._session.near_later.open_to(ask.pods[i])[node]:
            self._trial.seat(i, node)
            try:
                yield self._seat(depth + 1)
            finally:
                self._trial.unseat(i)

    def _been_here(self) -> bool:
        trial = self._trial
        seats = sorted((id(trial.ask.shapes[i]), node) for i, node in trial.seats.items())
        state = tuple(seats), frozenset(victim for unit in trial.victims.values() for victim in unit)
        known = state in self._seen
        self._seen.add(state)
        return known

    def _nodes(self, i: int) -> Iterator[int]:
        """The nodes on which a pod might go: those with room, then by what making room seems to cost."""
        session, ask = self._session, self._trial.ask
        shape, free = ask.shapes[i], session.free_later
        possible = shape.fits(free + self._shelf.room)
        if self._region is not None:
            possible &= self._region
        ready = possible & shape.fits(free)
        if ask.social:
            welcome = session.near_later.open_to(ask.pods[i])
            ready &= welcome
            possible &= np.any(
                [welcome, *(barred for _, barred in session.near_later.repulsions(ask.pods[i]))], axis=0
            )
        yield from session.placers[self._trial.rules.account.root].best_first(
            shape, free, np.flatnonzero(ready)
        )
        nodes = np.flatnonzero(possible & ~ready)
        floors = self._floors(shape, nodes)
        order = ascending(floors.astype(np.float32), -self._shelf.youngest[nodes])
        yield from self._by_cost(i, ((int(nodes[k]), float(floors[k])) for k in order))

    def _floors(self, shape: Shape, nodes: Ints) -> Floats:
        """At least how much must be taken to make room on each node."""
        floors, shelf = np.zeros(len(nodes)), self._shelf
        for row, amount in shape.needs:
            short = amount - self._session.free_later[row][nodes]
            lacking = nodes[short > 0]
            least = np.maximum(short[short > 0] * shelf.price[row][lacking], shelf.smallest[row][lacking])
            floors[short > 0] = np.maximum(floors[short > 0], least)
        return floors * (1 - 1e-9)

    def _by_cost(self, i: int, floors: Iterable[tuple[int, float]]) -> Iterator[int]:
        """Sizes nodes up in the order of their floors, as many at a time as the work allows."""
        sized: list[tuple[Cost, int]] = []
        unclear, width = [], max(2, self._polish // (3 * len(self._order)))
        for node, floor in floors:
            while sized and (sized[0][0].size < self._cost.size + floor or len(sized) >= width):
                yield heapq.heappop(sized)[1]
            if self.best and self._cost.size + floor > self.best.cost.size:
                break
            if self.spent():
                yield node  # Hands control back, so that the search ends as unfinished.
            cost, finished = self._glance(i, node)
            if cost:
                heapq.heappush(sized, (cost, node))
            elif not finished:
                unclear.append(node)
        yield from (node for _, node in sorted(sized))
        yield from unclear

    def _glance(self, i: int, node: int) -> tuple[Cost | None, bool]:
        """The cost of the first way found to make room on a node."""
        found: list[Cost] = []

        def note() -> Steps:
            found.append(self._cost)
            yield from ()

        self.steps += 1
        start, pods = self.steps + _GLANCE, self._cost.pods
        finished = explore(
            self._clear(i, node, note), lambda: bool(found) or self.steps > start + self._cost.pods - pods
        )
        return (found[0] if found else None), finished

    def _clear(self, i: int, node: int, then: _Then) -> Steps:
        """Every way to make room for a pod on a node, beginning with the pods that it cannot live beside."""
        ask, session = self._trial.ask, self._session
        if ask.social and (conflicts := session.near_later.conflicts(ask.pods[i], node)):
            other = session.candidates.of(conflicts[0])
            if other and other.node is not None and other in self._stock.on(other.node, self._shelf.chosen):
                yield self._take(other, partial(self._clear, i, node, then))
        else:
            yield self._cover(ask.shapes[i], node, None, then)

    def _cover(self, shape: Shape, node: int, candidates: Sequence[Candidate] | None, then: _Then) -> Steps:
        free, resources = self._session.free_later[:, node].tolist(), self._session.fleet.resources
        short = {resources[row]: amount - free[row] for row, amount in shape.needs if amount > free[row]}
        if not short:
            yield then()
            return
        if candidates is None:
            candidates = self._stock.on(node, self._shelf.chosen)
        ranked = self._most_useful_first(candidates, short)
        left, tried = total(candidate.pod.requests for candidate in ranked), set()
        for rank, candidate in enumerate(ranked):
            if any(left.get(resource, 0) < amount for resource, amount in short.items()):
                return
            if (twin := _twin(candidate)) not in tried:
                tried.add(twin)
                yield self._take(candidate, partial(self._cover, shape, node, ranked[rank + 1 :], then))
            for resource, amount in candidate.pod.requests.items():
                left[resource] -= amount

    def _most_useful_first(self, candidates: Sequence[Candidate], short: dict[str, int]) -> list[Candidate]:
        scored, session = [], self._session
        for rank, candidate in enumerate(candidates):
            requests = candidate.pod.requests
            cure = sum(min(requests.get(r, 0), amount) / amount for r, amount in short.items())
            if cure and candidate not in session.taken:
                running, job = len(session.running(candidate.job)), candidate.job
                size = candidate.size * (
                    running if job.rests_on(candidate.pod) or running <= job.minimum else 1
                )
                scored.append((float(f"{size / cure:.9g}"), -cure, -candidate.started, rank))
        return [candidates[score[-1]] for score in sorted(scored)]

    def _take(self, candidate: Candidate, then: _Then) -> Steps:
        """Takes a pod and whatever must leave with it, unless that is too dear or can never be legal."""
        trial, before = self._trial, self._cost
        self.steps += 1
        unit = self._session.unit(candidate)
        cost = plus(before, unit)
        if (self.best and cost >= self.best.cost) or self._session.guard(unit):
            return
        trial.take(unit)
        self._cost = cost
        try:
            step, owed = (
                Step(candidate.account, total(victim.pod.requests for victim in unit)),
                self._reach.owed,
            )
            plain = len(unit) <= candidate.job.minimum and trial.rules.could_be_last(step, owed)
            if plain or not trial.rules.stuck(trial.steps(), owed):
                yield then()
        finally:
            trial.restore(unit)
            self._cost = before

    def _finish(self) -> Steps:
        """Records the claim if the queues allow it, and otherwise tries the victims that could make them."""
        trial = self._trial
        lacks = trial.rules.lacks(trial.steps())
        if lacks is None and trial.has_room():
            if self.best is None:
                self._limit = self.steps + self._polish
            if self.best is None or self._cost < self.best.cost:
                self.best = trial.claim(self._cost)
        for level, resource, after, limit in lacks or ():
            tried = set()
            for candidate in self._stock.holding(level, resource, after - limit, self._shelf.chosen):
                if candidate not in self._session.taken and (twin := _twin(candidate)) not in tried:
                    tried.add(twin)
                    yield self._take(candidate, self._finish_once)

    def _finish_once(self) -> Steps:
        if not self._been_here():
            yield self._finish()


def _twin(candidate: Candidate) -> Hashable:
    """Equal for pods of which, on one node, only the youngest is worth trying."""
    pod, job = candidate.pod, candidate.job
    gang = (job.id, pod.role, job.rests_on(pod)) if len(job.running) > 1 else None
    return candidate.account, gang, frozenset(pod.requests.items()), *candidate.budgets
