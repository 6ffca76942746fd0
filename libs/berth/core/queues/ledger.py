"""What each queue uses, holds and books, kept current while a session tries things out."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import compress

from berth.core.model.cluster import Cluster
from berth.core.model.fleet import Ints
from berth.core.model.quantities import Resources, largest, total
from berth.core.model.reasons import Reason
from berth.core.queues.territory import Territory, pool, territories
from berth.core.queues.tree import Branch, judged, roots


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
        self.guarded: bool = bool(parent and parent.guarded) or any(self.guarantee.values())
        """Whether it, or a queue above it, has a guarantee."""
        self.used: Resources = defaultdict(int)
        self.holds: Resources = defaultdict(int) if branch.guarded_below else self.used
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

    def judged(self, requested: Iterable[str]) -> tuple[str, ...]:
        """The resources in which a job that requests these is judged here."""
        return judged(self.named, tuple(requested))

    def books(self, resource: str) -> int:
        return max(self.holds[resource], self.guarantee.get(resource, 0))

    def add(self, requests: Mapping[str, int], sign: int = 1, *, pinned: bool = False) -> None:
        """Counts a pod here and at every level above; a sign of -1 takes it out again."""
        amounts = growth = [(resource, sign * amount) for resource, amount in requests.items()]
        for level in self.levels:
            used, holds = level.used, level.holds
            for resource, amount in amounts:
                used[resource] += amount
            for resource, amount in growth if holds is not used else ():
                holds[resource] += amount
            if level.guarantee:
                growth = [
                    (r, level.books(r) - max(holds[r] - n, level.guarantee.get(r, 0))) for r, n in growth
                ]
            for resource, amount in amounts if pinned else ():
                level.pinned[resource] += amount


class Ledger:
    """The accounts of a cluster, opened with the pods that run in it. They cannot be used once it is gone."""

    def __init__(self, cluster: Cluster) -> None:
        self.accounts: list[Account] = []
        """Parents before their children."""
        self.roots: list[Account] = []
        occupancy = cluster.occupancy
        self._used = _by_name(cluster, occupancy.used)
        self._pinned = _by_name(cluster, occupancy.pinned)
        self._occupied = {job.queue for job in cluster.waiting.values()} | self._used.keys()
        for name, branch in roots(cluster).items():
            root = self._open(branch, None, territories(cluster)[name])
            root.max = pool(cluster, root.territory, branch)
            self.roots.append(root)
        self.by_name = {account.name: account for account in self.accounts if account.path}

    def __del__(self) -> None:
        """Left as cycles for the collector, the accounts would take longer to free than to make."""
        for account in self.accounts:
            del account.levels, account.path, account.children

    def _open(self, branch: Branch, parent: Account | None, territory: Territory) -> Account:
        account = Account(branch, parent, territory, len(self.accounts))
        self.accounts.append(account)
        if parent and branch.children and account.name in self._occupied and not account.fault:
            message = f"Queue {account.name} is a parent but has jobs; jobs belong in leaves."
            account.fault = Reason("jobs-in-parent", message, {"queue": account.name})
        account.fault = account.fault or (parent.fault if parent else territory.fault)
        account.used |= self._used.get(account.name, ())
        account.pinned |= self._pinned.get(account.name, ())
        if branch.children:
            account.children = children = [self._open(child, account, territory) for child in branch.children]
            account.end = len(self.accounts)
            if branch.guarded_below:
                account.holds |= total([account.used, *(largest([c.holds, c.guarantee]) for c in children)])
            account.used |= total([account.used, *(child.used for child in children)])
            account.pinned |= total([account.pinned, *(child.pinned for child in children)])
        return account


def _by_name(cluster: Cluster, sums: Ints) -> dict[str, Iterable[tuple[str, int]]]:
    """The amounts of each queue that has any. Each can be read once."""
    columns = zip(cluster.occupancy.queues, sums.T.tolist(), strict=True)
    resources = cluster.fleet.resources
    return {name: compress(zip(resources, c, strict=True), c) for name, c in columns if name and any(c)}
