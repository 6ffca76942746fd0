"""Divides each tree's pool among its queues, in whole units."""

from collections.abc import Mapping, Sequence

from berth.core.model.quantities import PODS, Resources, largest, total
from berth.core.queues.ledger import Account


def pour(pool: int, have: list[int], targets: Sequence[int], weights: Sequence[int]) -> int:
    """Fills `have` towards `targets` in proportion to `weights`, and returns what is left of the pool.

    Each round divides by largest remainder, ties to the earlier, and takes back what overflows.
    """
    thirsty = [i for i, weight in enumerate(weights) if weight and have[i] < targets[i]]
    if (wanted := sum([targets[i] - have[i] for i in thirsty])) <= pool:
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


def divide(accounts: Sequence[Account], waiting: Mapping[str, Resources]) -> None:
    """Sets demand, share and owed. `accounts` has parents first; `waiting` is what each leaf's jobs ask."""
    for account in reversed(accounts):
        _set_demand(account, waiting.get(account.name))
    for account in accounts:
        if not account.path:
            account.share = {resource: amount for resource, amount in account.max.items() if amount}
            account.owed = account.share.copy()
        if account.children:
            for resource in account.root.max:
                _split(account, resource)


def _set_demand(account: Account, waiting: Resources | None) -> None:
    wanted = total([account.used, waiting]) if waiting else account.used
    if account.children:  # what they want takes the place of what they use
        theirs = total(child.used for child in account.children)
        own = {resource: amount - theirs.get(resource, 0) for resource, amount in wanted.items()}
        wanted = total([own, *(child.demand for child in account.children)])
    if account.guarantee:
        wanted = largest([wanted, account.guarantee])
    if account.max and account.path:
        wanted = {r: min(amount, account.max.get(r, amount)) for r, amount in wanted.items()}
    account.demand = positive(wanted)


def positive(amounts: Mapping[str, int]) -> Resources:
    """In name order, and without pod slots."""
    return {r: amounts[r] for r in sorted(amounts) if r != PODS and amounts[r] > 0}


def _split(account: Account, resource: str) -> None:
    share, owed, children = account.share.get(resource, 0), account.owed.get(resource, 0), account.children
    if not (share or owed):
        return
    guarantee = [child.guarantee.get(resource, 0) for child in children]
    deserved = [child.deserved.get(resource, 0) for child in children]
    demand = [child.demand.get(resource, 0) for child in children]
    due = list(map(min, demand, deserved))

    def entitled(pool: int) -> tuple[list[int], int]:
        have = [0] * len(demand)
        pool = pour(pool, have, guarantee, guarantee) if any(guarantee) else pool
        return have, pour(pool, have, due, deserved)

    shares, left = entitled(share)
    oweds = shares.copy() if owed == share else entitled(owed)[0]
    if left and account.territory.tree.fairness:
        pour(left, shares, demand, [c.queue.weights.get(resource, c.queue.weight) for c in children])
    for child, its_share, its_owed in zip(children, shares, oweds, strict=True):
        if its_share:
            child.share[resource] = its_share
        if its_owed:
            child.owed[resource] = its_owed
