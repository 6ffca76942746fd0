"""What each queue uses, holds and books, kept current while a session tries things out."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from berth.core.model.cluster import Cluster
from berth.core.model.fleet import Ints
from berth.core.model.quantities import PODS, Resources
from berth.core.model.reasons import Reason
from berth.core.queues.territory import Territory, pool, territories
from berth.core.queues.tree import Branch, roots


class Account:
    """One queue, or the root of a tree, whose max is the pool."""

    def __init__(self, branch: Branch, parent: "Account | None", territory: Territory, index: int) -> None:
        self.queue = branch.queue
        self.name = branch.queue.name
        self.territory = territory
        self.index = index
        """Its place in `Ledger.accounts`. Those below it follow, up to `end`."""
        self.end = index + 1
        self.children: list[Account] = []
        self.levels: tuple[Account, ...] = (self, *(parent.levels if parent else ()))
        """From itself up to the root."""
        self.path = self.levels[:-1]
        """The same without the root."""
        self.fault: Reason | None = branch.fault
        """Its own fault, else the nearest one above it."""
        self.guarantee, self.deserved, self.max = branch.guarantee, branch.deserved, branch.queue.max
        self.named = branch.judged
        """The resources in which jobs are judged here, if they request any of them."""
        self.used: Resources = defaultdict(int)
        self.holds: Resources = defaultdict(int)
        self.pinned: Resources = defaultdict(int)
        self.gathered: Resources = defaultdict(int)
        """Idle room kept for a gang below it that has waited too long."""
        self.demand: Resources = {}
        self.share: Resources = {}
        self.owed: Resources = {}

    @property
    def root(self) -> "Account":
        return self.levels[-1]

    def contains(self, other: "Account") -> bool:
        return self.index <= other.index < self.end

    def judged(self, requested: Iterable[str]) -> list[str]:
        """The resources in which a job that requests these is judged here."""
        return sorted(self.named.intersection(requested) or set(requested) - {PODS})

    def books(self, resource: str) -> int:
        return max(self.holds[resource], self.guarantee.get(resource, 0))

    def add(self, requests: Mapping[str, int], sign: int = 1, *, pinned: bool = False) -> None:
        """Counts a pod here and at every level above; a sign of -1 takes it out again."""
        for resource, size in requests.items():
            amount = growth = sign * size
            for level in self.levels:
                level.used[resource] += amount
                before = level.holds[resource]
                level.holds[resource] = before + growth
                if floor := level.guarantee.get(resource):
                    growth = max(before + growth, floor) - max(before, floor)
                if pinned:
                    level.pinned[resource] += amount


class Ledger:
    """The accounts of a cluster, opened with the pods that run in it."""

    def __init__(self, cluster: Cluster) -> None:
        self.accounts: list[Account] = []
        """Parents before their children."""
        self.roots: list[Account] = []
        occupancy = cluster.occupancy
        self._used = _by_name(cluster, occupancy.by_queue(slice(None)))
        self._pinned = _by_name(cluster, occupancy.by_queue(occupancy.pinned))
        self._occupied = {job.queue for job in cluster.waiting.values()} | self._used.keys()
        for name, branch in roots(cluster).items():
            root = self._open(branch, None, territories(cluster)[name])
            root.max = pool(cluster, root.territory, branch)
            self.roots.append(root)
        self.by_name = {account.name: account for account in self.accounts if account.path}

    def _open(self, branch: Branch, parent: Account | None, territory: Territory) -> Account:
        account = Account(branch, parent, territory, len(self.accounts))
        self.accounts.append(account)
        if parent and branch.children and account.name in self._occupied and not account.fault:
            message = f"Queue {account.name} is a parent but has jobs; jobs belong in leaves."
            account.fault = Reason("jobs-in-parent", message, {"queue": account.name})
        account.fault = account.fault or (parent.fault if parent else territory.fault)
        account.used.update(self._used.get(account.name, {}))
        account.holds.update(account.used)
        account.pinned.update(self._pinned.get(account.name, {}))
        account.children = [self._open(child, account, territory) for child in branch.children]
        account.end = len(self.accounts)
        for child in account.children:
            for resource in {*child.holds, *child.guarantee}:
                account.used[resource] += child.used[resource]
                account.holds[resource] += child.books(resource)
            for resource, amount in child.pinned.items():
                account.pinned[resource] += amount
        return account


def _by_name(cluster: Cluster, sums: Ints) -> dict[str, Resources]:
    columns = zip(cluster.occupancy.queues, sums.T.tolist(), strict=True)
    return {
        name: {r: amount for r, amount in zip(cluster.fleet.resources, column, strict=True) if amount}
        for name, column in columns
        if name and any(column)
    }
