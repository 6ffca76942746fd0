"""Running pods in *lots* that the queue rules treat alike: one queue, priority and set of resources."""

from typing import get_args

import numpy as np

from berth.core.model.fleet import Ints, Mask
from berth.core.model.quantities import PODS, Resources
from berth.core.model.queues import Mode
from berth.core.queues.ledger import Account
from berth.core.reclaim.rules import Reach, Rules
from berth.core.reclaim.session import Session


class Lots:
    """Lots are numbered by account, then priority. A last one holds the pods that are never chosen."""

    def __init__(self, session: Session) -> None:
        self._accounts, self._fleet = session.ledger.accounts, session.fleet
        pods, by_name = session.cluster.occupancy, session.ledger.by_name
        modes = ("enforce",) if session.candidates.enforcing else get_args(Mode)
        sound = {name: a.index for name, a in by_name.items() if not a.fault and a.queue.mode in modes}
        home = np.array([sound.get(name, -1) for name in pods.queues])[pods.queue]
        columns = np.flatnonzero(pods.movable & (home >= 0) & (pods.node < len(self._fleet)))
        traits = np.vstack([pods.requests > 0, pods.mixed])[:, columns]
        order, starts = _sorted(home[columns], pods.priority[columns], traits)
        self.column: Ints = columns[order]
        """The occupancy's columns in the order of lots. A *place* is an index into this."""
        self._starts = starts
        self._sizes = np.diff(starts, append=len(columns))
        sample = self.column[starts]
        self.of: Ints = np.full(len(home), len(starts))
        """The lot of each column of the occupancy."""
        self.of[self.column] = np.repeat(np.arange(len(starts)), self._sizes)
        self.requests: Ints = pods.requests.take(self.column, axis=1)
        """By place; zeros for a pod that has been struck off."""
        self.totals: Ints = (
            np.add.reduceat(self.requests, starts, axis=1) if len(starts) else self.requests.copy()
        )
        largest = self.requests.max(axis=1, initial=0).tolist()
        self.largest = dict(zip(self._fleet.resources, largest, strict=True))
        """The most that one pod requests of each resource."""
        self._home, self._priority = home[sample], pods.priority[sample]
        priorities, self._rank = np.unique(self._priority, return_inverse=True)
        self.priorities: list[int] = priorities.tolist()
        self._lowest: dict[int, int] = dict(
            zip(self._home[::-1].tolist(), self._priority[::-1].tolist(), strict=True)
        )
        """The lowest priority in each account, by its index."""
        self._first = self._home.searchsorted(np.arange(len(self._accounts) + 1)).tolist()

        resources = np.array(self._fleet.resources)
        self._requested: Mask = (pods.requests[:, sample] > 0) & (resources != PODS)[:, None]
        self._mixed = pods.mixed[sample]
        """Such pods may leave with a gang that is judged in any resource."""
        self._height = np.array([len(account.path) for account in self._accounts])
        self._above = np.zeros((2, self._height.max(), *self._requested.shape), dtype=np.bool_)
        """By line, height of the lot's level, resource and lot: whether R2 and R3 might pass there."""
        self._states: dict[Account, list[bool]] = {}
        self._stale = {account for account in self._accounts if account.path}

    def has_juniors(self, account: Account, priority: int) -> bool:
        return self._lowest.get(account.index, priority) < priority

    def under(self, level: Account) -> slice:
        return slice(self._first[level.index], self._first[level.end])

    def places(self, lots: Ints) -> Ints:
        sizes = self._sizes[lots]
        return np.asarray(
            (self._starts[lots] + sizes - sizes.cumsum()).repeat(sizes) + np.arange(sizes.sum())
        )

    def place(self, column: int) -> int:
        lot = self.of[column]
        start = self._starts[lot]
        return int(start + self.column[start : start + self._sizes[lot]].searchsorted(column))

    def changed(self, account: Account) -> None:
        self._stale.update(account.path)

    def choose(self, rules: Rules, reach: Reach, priority: int) -> Mask:
        """The lots from which a claim of this reach might take a first victim."""
        self._refresh()
        account, chosen = rules.account, np.zeros(len(self._home) + 1, dtype=np.bool_)
        rows = [self._fleet.column[r] for r in rules.request if r in self._fleet.column and r != PODS]
        for fork, owed in reversed(list(zip(account.levels[1:], reach.owed, strict=False))):
            lots, heights = self.under(fork), slice(len(fork.path), None)
            passes = self._above[int(owed), heights, :, lots][:, rows].any(axis=1)
            passes |= self._height[self._home[lots]] <= np.arange(self._height.max())[heights, None]
            chosen[lots] = passes.all(axis=0)
        own = self.under(account)
        chosen[own] = (self._priority[own] < priority) & reach.own
        return chosen

    def up_to(self, chosen: Mask, ceiling: int) -> Mask:
        return np.append(chosen[:-1] & (self._priority <= ceiling), False)

    def priorities_in(self, chosen: Mask) -> list[int]:
        return [self.priorities[i] for i in np.flatnonzero(np.bincount(self._rank[chosen[:-1]])).tolist()]

    def homes(self, chosen: Mask) -> list[Account]:
        return [self._accounts[i] for i in np.unique(self._home[chosen[:-1]]).tolist()]

    def total(self, chosen: Mask, level: Account) -> Resources:
        """What the chosen pods under a level request together."""
        lots = self.under(level)
        return dict(zip(self._fleet.resources, (self.totals[:, lots] @ chosen[lots]).tolist(), strict=True))

    def _refresh(self) -> None:
        resources = self._fleet.resources
        for level in self._stale:
            holds, floor = level.holds, level.guarantee
            state = [
                level.queue.reclaimable and holds[r] > max(line.get(r, 0), floor.get(r, 0))
                for line in (level.share, level.owed)
                for r in resources
            ]
            if state != self._states.get(level, [False] * len(state)):
                self._states[level], lots = state, self.under(level)
                judged = self._requested[:, lots]
                named = judged & np.array([r in level.named for r in resources])[:, None]
                judged = np.where(named.any(axis=0), named, judged) | self._mixed[lots]
                self._above[:, len(level.path) - 1, :, lots] = np.reshape(state, (2, -1, 1)) & judged
        self._stale.clear()


def _sorted(home: Ints, priority: Ints, traits: Mask) -> tuple[Ints, Ints]:
    """The order that brings each lot together, and where in it each begins."""
    keys = [*np.packbits(traits, axis=0), _narrow(priority), _narrow(home)]
    order = np.lexsort(keys)
    begins = np.arange(len(order)) == 0
    for key in keys:
        ordered = key[order]
        begins[1:] |= ordered[1:] != ordered[:-1]
    return order, np.flatnonzero(begins)


def _narrow(values: Ints) -> Ints:
    """The same order in the smallest type, since NumPy sorts up to 16 bits in linear time."""
    values = values - values.min(initial=0)
    if values.max(initial=0) >= 1 << 16:
        values = np.unique(values).searchsorted(values)
    return np.asarray(values, dtype=np.min_scalar_type(int(values.max(initial=0))))
