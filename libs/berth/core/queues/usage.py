"""Samples of what the queues use, and their sums over time."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from berth.core.model.cluster import Cluster
from berth.core.model.decisions import Accounts, QueueStatus
from berth.core.model.jobs import Job
from berth.core.model.quantities import Resources, total
from berth.core.model.usage import Period, QueueUse, Usage
from berth.core.queues.gangs import Roster
from berth.core.queues.ledger import Account, Ledger

_UNWRITTEN = 15
"""Seconds by which the record of a working arbiter may lag."""


class Sample(NamedTuple):
    """One queue at one moment."""

    status: QueueStatus
    used: Resources  # by bound pods alone: room that is only held is not use
    each_second: QueueUse
    waiting_since: float | None  # of the oldest job that waits in the queue itself


def sample(cluster: Cluster, accounts: Accounts) -> dict[str, Sample]:
    ledger = Ledger(cluster).by_name
    statuses = [status for status in accounts.queues if status.name in ledger]
    waiting = {s.name: [cluster.waiting[job] for job in s.waiting] for s in statuses}
    kept_waiting = {
        level.name
        for status in statuses
        if any(_is_owed(job, ledger[status.name], status.owed) for job in waiting[status.name])
        for level in ledger[status.name].path
    }
    return {
        status.name: Sample(
            status,
            {resource: amount for resource, amount in ledger[status.name].used.items() if amount},
            _each_second(ledger[status.name], status.parent, status.name in kept_waiting),
            min((job.created for job in waiting[status.name] if job.created is not None), default=None),
        )
        for status in statuses
    }


def _is_owed(job: Job, leaf: Account, owed: Resources) -> bool:
    """Whether the job's next step, its minimum or one further pod, keeps its queue within what it is owed."""
    if all(leaf.used.get(resource, 0) >= amount for resource, amount in owed.items()):
        return False
    steps = (total(pod.requests for pod in pods) for pods in Roster(job, job.pending).choices(job.running))
    return any(
        all(leaf.used.get(r, 0) + step[r] <= owed.get(r, 0) for r in leaf.judged(step)) for step in steps
    )


def _each_second(account: Account, parent: str, waiting: bool) -> QueueUse:
    used = {r: account.used[r] for r in account.judged(r for r, amount in account.used.items() if amount)}
    owned = {r: min(amount, account.deserved.get(r, 0)) for r, amount in used.items()}
    return QueueUse(
        parent,
        {r: amount for r, amount in owned.items() if amount},
        {r: used[r] - amount for r, amount in owned.items() if used[r] > amount},
        float(waiting),
    )


def added(
    sums: Mapping[str, QueueUse], more: Mapping[str, QueueUse], times: float = 1
) -> dict[str, QueueUse]:
    """`times` scales what grows with time, and not the counts of pods."""

    def amounts(old: Mapping[str, float], new: Mapping[str, float]) -> dict[str, float]:
        return {**old, **{r: old.get(r, 0) + amount * times for r, amount in new.items()}}

    def one(old: QueueUse, new: QueueUse) -> QueueUse:
        return QueueUse(
            new.parent,
            amounts(old.owned, new.owned),
            amounts(old.borrowed, new.borrowed),
            old.waited + new.waited * times,
            old.victims + new.victims,
            old.evicted + new.evicted,
        )

    return {**sums, **{name: one(sums.get(name, QueueUse()), use) for name, use in more.items()}}


def summed(periods: Iterable[Period], since: float, now: float) -> Usage:
    """A period is never split, so the result starts earlier if `since` falls within one."""
    counted = sorted((period for period in periods if period.end > since), key=lambda period: period.start)
    reached = since = min([since, *(period.start for period in counted)])
    gaps, queues = [], dict[str, QueueUse]()
    for period in counted:
        if period.start > reached:
            gaps.append((reached, period.start))
        reached, queues = max(reached, period.end), added(queues, period.queues)
    if not counted or now - reached > _UNWRITTEN:
        gaps.append((reached, now))
        reached = now
    return Usage(since, reached, tuple(gaps), dict(sorted(queues.items())))
