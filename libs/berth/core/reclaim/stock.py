"""An optimistic view of all possible victims at once, which rules out most nodes before any is searched."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from berth.core.model.fleet import Ints, Mask
from berth.core.model.pods import Pod
from berth.core.model.quantities import Resources
from berth.core.queues.ledger import Account
from berth.core.reclaim.lots import Lots
from berth.core.reclaim.protection import Candidate
from berth.core.reclaim.session import Session
from berth.core.reclaim.work import ascending

Floats = NDArray[np.float32]
_SHELVES = 64


class Shelf:
    """What the pods of some lots amount to on each node. Only `room` falls again when lots are put back."""

    def __init__(self, lots: int, shape: tuple[int, ...]) -> None:
        self.chosen: Mask = np.zeros(lots, dtype=np.bool_)
        self.room: Ints = np.zeros(shape, dtype=np.int64)
        self.price: Floats = np.full(shape, np.inf, dtype=np.float32)
        """The least size taken for each unit of a resource freed."""
        self.smallest: Floats = np.full(shape, np.inf, dtype=np.float32)
        """The least size taken, with the rest of its gang, to free any of a resource."""
        self.youngest: Ints = np.zeros(shape[1], dtype=np.int64)


class Stock:
    def __init__(self, session: Session) -> None:
        self._session, self._pods = session, session.cluster.occupancy
        self.lots = Lots(session)
        candidates = session.candidates
        self._weights = np.array([candidates.weights[r] / candidates.scale for r in session.fleet.resources])
        self._present = np.ones(len(self._pods.node), dtype=np.bool_)
        """False for a pod that the plan has taken, or that has been found to be protected."""
        self._shelves: dict[Hashable, Shelf] = {}
        for victim in session.taken:
            self.strike(victim)

    def shelf(self, name: Hashable, chosen: Mask) -> Shelf:
        """Successive claims choose nearly the same lots, so a shelf of each name is kept and adjusted."""
        if name not in self._shelves:
            if len(self._shelves) == _SHELVES:
                self._shelves.clear()
            self._shelves[name] = Shelf(len(chosen), self._session.free_later.shape)
        shelf = self._shelves[name]
        if len(differing := np.flatnonzero(shelf.chosen != chosen)):
            columns = self.lots.columns(differing)
            self._adjust(shelf, columns[self._present[columns]], chosen)
            shelf.chosen = chosen
        return shelf

    def offers(self, candidate: Candidate, chosen: Mask) -> bool:
        column = self._column(candidate)
        return bool(self._present[column] and chosen[self.lots.of[column]])

    def on(self, node: int, chosen: Mask, wanted: Resources) -> list[Candidate]:
        """The chosen pods on a node that nothing protects, and that hold some of what is wanted."""
        name = self._session.fleet.nodes[node].name
        pods, first = self._session.cluster.pods_on(name), self._pods.first.get(name, 0)
        here = slice(first, first + len(pods))
        offered = (chosen[self.lots.of[here]] & self._present[here]).nonzero()[0].tolist()
        return list(
            self._unprotected(pods[i] for i in offered if not wanted.keys().isdisjoint(pods[i].requests))
        )

    def holding(self, level: Account, resource: str, excess: int, chosen: Mask) -> Iterator[Candidate]:
        """The chosen pods under a level, those that cure most of an excess for their size first."""
        session, pods, lots = self._session, self._pods, self.lots.under(level)
        columns = self.lots.columns(np.flatnonzero(chosen[lots]) + lots.start)
        amounts = pods.requests[session.fleet.column[resource]]
        wanted = self._present[columns] & (amounts[columns] > 0)
        if not level.path:  # The pool shrinks by as much as leaves a node that is not in it.
            wanted &= level.territory.usable[pods.node[columns]]
        columns = columns[wanted]
        cured, nodes = np.minimum(amounts[columns], excess), pods.node[columns]
        prices = (self._sizes(columns) * pods.tied[columns] / cured).astype(np.float32)
        for i in ascending(prices, -cured, -pods.started[columns], nodes, columns):
            name = session.fleet.nodes[nodes[i]].name
            yield from self._unprotected([session.cluster.pods_on(name)[columns[i] - pods.first[name]]])

    def strike(self, candidate: Candidate) -> None:
        """Forgets a pod for the rest of the session."""
        column = self._column(candidate)
        if self._present[column]:
            self._present[column] = False
            lot, requests = self.lots.of[column], self._pods.requests[:, column]
            self.lots.totals[:, lot] -= requests
            for shelf in self._shelves.values():
                if shelf.chosen[lot]:
                    shelf.room[:, self._pods.node[column]] -= requests

    def _unprotected(self, pods: Iterable[Pod]) -> Iterator[Candidate]:
        for candidate in filter(None, map(self._session.candidates.of, pods)):
            if candidate.protection:
                self.strike(candidate)
            else:
                yield candidate

    def _column(self, candidate: Candidate) -> int:
        pod = candidate.pod
        return self._pods.first[pod.node] + self._session.cluster.pods_on(pod.node).index(pod)

    def _sizes(self, columns: Ints) -> Floats:
        return np.asarray(
            (self._weights[:, None] * self._pods.requests[:, columns]).sum(axis=0), dtype=np.float32
        )

    def _adjust(self, shelf: Shelf, columns: Ints, chosen: Mask) -> None:
        pods, added = self._pods, chosen[self.lots.of[columns]]
        seats = np.arange(len(shelf.room))[:, None] * shelf.room.shape[1] + pods.node[columns]
        requests = pods.requests[:, columns]
        np.add.at(shelf.room.ravel(), seats.ravel(), (requests * np.where(added, 1, -1)).ravel())
        if added.any():
            columns, seats, requests = columns[added], seats[:, added].ravel(), requests[:, added]
            sizes = np.where(requests > 0, self._sizes(columns), np.inf)
            np.minimum.at(shelf.price.ravel(), seats, (sizes / requests.clip(1)).astype(np.float32).ravel())
            np.minimum.at(
                shelf.smallest.ravel(), seats, (sizes * pods.tied[columns]).astype(np.float32).ravel()
            )
            np.maximum.at(shelf.youngest, pods.node[columns], pods.started[columns])
