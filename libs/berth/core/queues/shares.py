"""Divides each tree's pool among its queues, in whole units."""

from collections.abc import Mapping, Sequence

from berth.core.model.quantities import PODS, Resources, total
from berth.core.queues.ledger import Account


def pour(pool: int, have: list[int], targets: Sequence[int], weights: Sequence[int]) -> int:
    """Fills `have` towards `targets` in proportion to `weights`, and returns what is left of the pool.

    Each round divides by largest remainder, ties to the earlier, and takes back what overflows.
    """
    thirsty = [i for i, weight in enumerate(weights) if weight and have[i] < targets[i]]
    if (wanted := sum(targets[i] - have[i] for i in thirsty)) <= pool:
        for i in thirsty:
            have[i] = targets[i]
        return pool - wanted
    while pool:
        whole = sum(weights[i] for i in thirsty)
        parts = {i: divmod(pool * weights[i], whole) for i in thirsty}
        spare = pool - sum(part for part, _ in parts.values())
        for rank, i in enumerate(sorted(thirsty, key=lambda i: -parts[i][1])):
            given = min(parts[i][0] + (rank < spare), targets[i] - have[i])
            have[i] += given
            pool -= given
        thirsty = [i for i in thirsty if have[i] < targets[i]]
    return 0


def divide(root: Account, asked: Mapping[str, Resources]) -> None:
    """Sets demand, share and owed throughout a tree. `asked` is each queue's own use and waiting pods."""
    _set_demand(root, asked)
    for resource, amount in root.max.items():
        _split(root, resource, amount, amount, root.territory.tree.fairness)


def _set_demand(account: Account, asked: Mapping[str, Resources]) -> None:
    for child in account.children:
        _set_demand(child, asked)
    wanted = total([asked.get(account.name, {}), *(child.demand for child in account.children)])
    limits = account.max if account.path else {}
    account.demand = {}
    for resource in sorted({*wanted, *account.guarantee} - {PODS}):
        amount = max(wanted.get(resource, 0), account.guarantee.get(resource, 0))
        if amount := min(amount, limits.get(resource, amount)):
            account.demand[resource] = amount


def _split(account: Account, resource: str, share: int, owed: int, fairness: bool) -> None:
    if share:
        account.share[resource] = share
    if owed:
        account.owed[resource] = owed
    if not account.children or not (share or owed):
        return
    guarantee = [child.guarantee.get(resource, 0) for child in account.children]
    deserved = [child.deserved.get(resource, 0) for child in account.children]
    demand = [child.demand.get(resource, 0) for child in account.children]

    def entitled(pool: int) -> tuple[list[int], int]:
        have = [0] * len(demand)
        pool = pour(pool, have, guarantee, guarantee)
        return have, pour(pool, have, list(map(min, demand, deserved)), deserved)

    shares, left = entitled(share)
    oweds = shares.copy() if owed == share else entitled(owed)[0]
    if fairness:
        pour(left, shares, demand, [c.queue.weights.get(resource, c.queue.weight) for c in account.children])
    for child, its_share, its_owed in zip(account.children, shares, oweds, strict=True):
        _split(child, resource, its_share, its_owed, fairness)
