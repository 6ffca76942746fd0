"""An optimistic view of all possible victims at once, which rules out most nodes before any is searched.

Pods are sorted into *lots*: those of one queue and priority that request the same resources.
"""

from collections.abc import Hashable, Iterator

import numpy as np
from numpy.typing import NDArray

from berth.core.model.fleet import Ints, Mask
from berth.core.model.quantities import PODS, Resources
from berth.core.queues.ledger import Account
from berth.core.reclaim.protection import Candidate
from berth.core.reclaim.rules import Reach, Rules
from berth.core.reclaim.session import Session
from berth.core.reclaim.work import ascending

Floats = NDArray[np.float64]
_SHELVES = 32


class Shelf:
    """What the pods of some lots amount to on each node. The last three are bounds that only ever loosen."""

    def __init__(self, lots: int, shape: tuple[int, ...]) -> None:
        self.chosen: Mask = np.zeros(lots + 1, dtype=np.bool_)
        self.room: Ints = np.zeros(shape, dtype=np.int64)
        self.price: Floats = np.full(shape, np.inf)
        """The least size taken for each unit of a resource freed."""
        self.smallest: Floats = np.full(shape, np.inf)
        self.youngest: Ints = np.zeros(shape[1], dtype=np.int64)


class Stock:
    def __init__(self, session: Session) -> None:
        self._session, self._pods = session, session.cluster.occupancy
        accounts, resources, pods = session.ledger.accounts, session.fleet.resources, self._pods
        by_name = session.ledger.by_name
        home = np.array([by_name[name].index if name in by_name else -1 for name in pods.queues])[pods.queue]
        columns = np.flatnonzero(pods.movable & (home >= 0) & (pods.node < len(session.fleet)))
        first, lot = _lots(home[columns], pods.priority[columns], pods.requests[:, columns] > 0)
        sample = columns[first]
        self._lot = np.full(len(home), len(sample))
        """Each pod's lot. The one past the last is for pods that are never chosen."""
        self._lot[columns] = lot
        self._home, self._priority = home[sample], pods.priority[sample]
        self._totals = np.zeros((len(resources), len(sample) + 1), dtype=np.int64)
        for totals, requests in zip(self._totals, pods.requests, strict=True):
            np.add.at(totals, self._lot, requests)
        self.size: Floats = (
            np.array([float(session.candidates.weights[r]) for r in resources]) @ pods.requests
        )
        priorities, self._rank = np.unique(self._priority, return_inverse=True)
        self.priorities: list[int] = priorities.tolist()
        self.lowest = dict(zip(self._home[::-1].tolist(), self._priority[::-1].tolist(), strict=True))
        """The lowest priority in each account, by its index."""

        height = max(len(account.levels) for account in accounts)
        paths = [
            [level.index for level in a.levels] + [a.root.index] * (height - len(a.levels)) for a in accounts
        ]
        self._levels: Ints = np.array(paths).T[: max(1, height - 1), self._home]
        named = np.array([[r in account.named for account in accounts] for r in resources])[:, self._levels]
        requested = (pods.requests[:, sample] > 0)[:, None, :] & (np.array(resources) != PODS)[:, None, None]
        self._judged: Mask = requested & (named | ~(named & requested).any(axis=0))
        self._above = np.zeros((2, len(resources), len(accounts)), dtype=np.bool_)
        self._sound = np.array([not accounts[i].fault for i in self._home.tolist()], dtype=np.bool_)
        self._stale = set(accounts)
        self._shelves: dict[Hashable, Shelf] = {}
        self._nodes: dict[int, dict[int, Candidate]] = {}
        for victim in session.taken:
            self.strike(victim)

    def changed(self, account: Account) -> None:
        self._stale.update(account.path)

    def choose(self, rules: Rules, reach: Reach, priority: int) -> Mask:
        """The lots from which a claim of this reach might take a first victim."""
        self._refresh()
        account, column = rules.account, self._session.fleet.column
        chosen = np.zeros(len(self._home) + 1, dtype=np.bool_)
        if reach.owed:
            above = np.zeros_like(self._above[0])
            for level, owed in reversed(list(zip(account.levels[1:], reach.owed, strict=False))):
                above[:, level.index : level.end] = self._above[int(owed), :, level.index : level.end]
            lots = self._under(account.levels[len(reach.owed)])
            levels, shared = self._levels[:, lots], np.zeros(above.shape[1], dtype=np.bool_)
            shared[[level.index for level in account.levels]] = True
            passes = shared[levels]
            for row in (column[r] for r in rules.request if r in column and r != PODS):
                passes |= above[row][levels] & self._judged[row, :, lots]
            chosen[lots] = passes.all(axis=0) & self._sound[lots]
        own = self._under(account)
        chosen[own] = (self._priority[own] < priority) & reach.own
        return chosen

    def priorities_in(self, chosen: Mask) -> list[int]:
        return [self.priorities[i] for i in np.flatnonzero(np.bincount(self._rank[chosen[:-1]])).tolist()]

    def homes(self, chosen: Mask) -> list[Account]:
        return [self._session.ledger.accounts[i] for i in np.unique(self._home[chosen[:-1]]).tolist()]

    def up_to(self, chosen: Mask, ceiling: int) -> Mask:
        return np.append(chosen[:-1] & (self._priority <= ceiling), False)

    def total(self, chosen: Mask, level: Account) -> Resources:
        """What the chosen pods under a level request together."""
        lots = self._under(level)
        sums = self._totals[:, lots] @ chosen[lots]
        return dict(zip(self._session.fleet.resources, sums.tolist(), strict=True))

    def shelf(self, name: Hashable, chosen: Mask) -> Shelf:
        """Successive claims choose nearly the same lots, so a shelf of each name is kept and adjusted."""
        if name not in self._shelves:
            if len(self._shelves) == _SHELVES:
                self._shelves.clear()
            self._shelves[name] = Shelf(len(self._home), self._session.free_later.shape)
        shelf = self._shelves[name]
        if (differs := shelf.chosen != chosen).any():
            columns = np.flatnonzero(differs[self._lot])
            self._adjust(shelf, columns, chosen[self._lot[columns]])
            shelf.chosen = chosen
        return shelf

    def on(self, node: int, chosen: Mask) -> list[Candidate]:
        """The chosen pods on a node that nothing protects and that have not been taken."""
        taken = self._session.taken
        return [c for column, c in self._load(node).items() if chosen[self._lot[column]] and c not in taken]

    def holding(self, level: Account, resource: str, excess: int, chosen: Mask) -> Iterator[Candidate]:
        """The chosen pods under a level, those that cure most of an excess for their size first."""
        inside = np.zeros_like(chosen)
        inside[self._under(level)] = True
        amounts = self._pods.requests[self._session.fleet.column[resource]]
        wanted = (inside & chosen)[self._lot] & (amounts > 0)
        if not level.path:  # The pool shrinks by as much as leaves a node that is not in it.
            wanted &= np.append(level.territory.usable, False)[self._pods.node]
        columns = np.flatnonzero(wanted)
        cured, nodes = np.minimum(amounts[columns], excess), self._pods.node[columns]
        for i in ascending(
            (self.size[columns] / cured).astype(np.float32), -cured, -self._pods.started[columns], nodes
        ):
            if candidate := self._load(int(nodes[i])).get(int(columns[i])):
                yield candidate

    def strike(self, victim: Candidate) -> None:
        """Forgets a pod that the plan has taken."""
        if victim.node is not None:
            for column, candidate in self._load(victim.node).items():
                if candidate is victim:
                    self._strike(column)

    def _strike(self, column: int) -> None:
        lot, requests = self._lot[column], self._pods.requests[:, column]
        for shelf in self._shelves.values():
            if shelf.chosen[lot]:
                shelf.room[:, self._pods.node[column]] -= requests
        self._totals[:, lot] -= requests
        self._lot[column] = len(self._home)

    def _load(self, node: int) -> dict[int, Candidate]:
        if node not in self._nodes:
            session, name = self._session, self._session.fleet.nodes[node].name
            self._nodes[node] = found = {}
            for column, pod in enumerate(session.cluster.pods_on(name), self._pods.first.get(name, 0)):
                if candidate := session.candidates.of(pod):
                    if candidate.protection:
                        self._strike(column)
                    else:
                        found[column] = candidate
        return self._nodes[node]

    def _adjust(self, shelf: Shelf, columns: Ints, added: Mask) -> None:
        pods = self._pods
        nodes, signs, new = pods.node[columns], np.where(added, 1, -1), columns[added]
        np.maximum.at(shelf.youngest, pods.node[new], pods.started[new])
        for row, requests in enumerate(pods.requests):
            np.add.at(shelf.room[row], nodes, requests[columns] * signs)
            some = new[requests[new] > 0]
            np.minimum.at(shelf.price[row], pods.node[some], self.size[some] / requests[some])
            np.minimum.at(shelf.smallest[row], pods.node[some], self.size[some])

    def _under(self, level: Account) -> slice:
        return slice(*self._home.searchsorted((level.index, level.end)).tolist())

    def _refresh(self) -> None:
        column = self._session.fleet.column
        for account in self._stale:
            self._above[:, :, account.index] = False
            for resource, amount in account.holds.items() if account.queue.reclaimable else ():
                if resource in column and amount > account.guarantee.get(resource, 0):
                    self._above[0, column[resource], account.index] = amount > account.share.get(resource, 0)
                    self._above[1, column[resource], account.index] = amount > account.owed.get(resource, 0)
        self._stale.clear()


def _lots(home: Ints, priority: Ints, requested: Mask) -> tuple[Ints, Ints]:
    """A pod of each lot, and each pod's lot. Lots are numbered by account and then priority."""
    key, span = (
        (home << 33) + priority.clip(-(1 << 32), (1 << 32) - 1) + (1 << 32),
        int(home.max(initial=0)) + 1 << 33,
    )
    for row in requested:
        if span >= 1 << 61:
            key, span = np.unique(key, return_inverse=True)[1], len(key)
        key, span = key * 2 + row, span * 2
    _, first, lot = np.unique(key, return_index=True, return_inverse=True)
    return first, lot
