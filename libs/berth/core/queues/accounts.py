"""Use, demand, shares and order of every queue: the queue service's part of a session."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from berth.core.model.cluster import Cluster
from berth.core.model.decisions import Accounts, Hold, Memory, QueueStatus, Screening, TreeStatus
from berth.core.model.jobs import Job
from berth.core.model.pods import Pod
from berth.core.model.quantities import PODS, Resources, total
from berth.core.model.reasons import Reason
from berth.core.queues.admission import beyond_max
from berth.core.queues.check import problems
from berth.core.queues.gangs import Roster
from berth.core.queues.ledger import Account, Ledger
from berth.core.queues.order import rank
from berth.core.queues.shares import divide


def account(cluster: Cluster, screening: Screening, memory: Memory) -> Accounts:
    ledger = Ledger(cluster)
    rejected, waiting = {}, defaultdict[str, list[Job]](list)
    for job in sorted(cluster.waiting.values(), key=rank):
        if (leaf := ledger.by_name.get(job.queue)) and not leaf.fault:
            if reason := screening.rejected.get(job.id) or _too_large(job, leaf):
                rejected[job.id] = reason
            else:
                waiting[job.queue].append(job)
    asked = {
        name: total([_own_use(leaf), *(pod.requests for job in waiting[name] for pod in job.pending)])
        for name, leaf in ledger.by_name.items()
    }
    for root in ledger.roots:
        divide(root, asked)
    held = defaultdict[Account, Counter[str]](Counter)
    for job, pod, _ in held_pods(cluster, memory.holds):
        if job.queue in ledger.by_name:
            ledger.by_name[job.queue].add(pod.requests)
            for level in ledger.by_name[job.queue].path:
                held[level].update(pod.requests)
    lent: dict[Account, Resources] = {}
    for parent in ledger.accounts:
        lent |= _lent(parent, lent.get(parent, {}))
    return Accounts(
        trees=tuple(_tree_status(root) for root in ledger.roots),
        queues=tuple(_status(a, lent[a], held[a], waiting[a.name]) for a in ledger.by_name.values()),
        rejected=rejected,
        problems=tuple(problems(cluster, ledger)),
        unqueued=sum(not job.queue for job in cluster.waiting.values()),
    )


def held_pods(cluster: Cluster, holds: Iterable[Hold]) -> list[tuple[Job, Pod, str]]:
    """The pods for which room is held and that still wait, each with its job and node."""
    found = []
    for hold in holds:
        decision = hold.decision
        if job := cluster.waiting.get(decision.job_id):
            pods = [pod for pod in job.pending if pod.key in decision.placement]
            found += [
                (job, p, decision.placement[p.key]) for p in pods if decision.uids.get(p.key, "") == p.uid
            ]
    return found


def _too_large(job: Job, leaf: Account) -> Reason | None:
    if job.running or job.group_missing or not any(level.max for level in leaf.path):
        return None
    reasons = [
        beyond_max(leaf, total(pod.requests for pod in pods)) for pods in Roster(job, job.pending).choices()
    ]
    return reasons[0] if reasons and all(reasons) else None


def _own_use(account: Account) -> Resources:
    return {
        r: amount - sum(child.used[r] for child in account.children) for r, amount in account.used.items()
    }


def _lent(parent: Account, outside: Resources) -> dict[Account, Resources]:
    """What each child deserves and leaves to others, scaled down to what those others really borrow."""
    lent: dict[Account, Resources] = {child: {} for child in parent.children}
    for resource in sorted({r for child in parent.children for r in child.deserved}):
        idle = {c: max(0, c.deserved.get(resource, 0) - c.books(resource)) for c in parent.children}
        borrowed = sum(max(0, c.used[resource] - c.deserved.get(resource, 0)) for c in parent.children)
        borrowed += outside.get(resource, 0)
        whole = sum(idle.values())
        for child, amount in idle.items():
            if part := amount and amount * min(borrowed, whole) // whole:
                lent[child][resource] = part
    return lent


def _tree_status(root: Account) -> TreeStatus:
    tree = root.territory.tree
    return TreeStatus(tree.name, tree.fairness, int(root.territory.nodes.sum()), root.max)


def _status(account: Account, lent: Resources, held: Resources, waiting: list[Job]) -> QueueStatus:
    queue, used = account.queue, _positive(account.used)
    return QueueStatus(
        name=queue.name,
        parent=account.levels[1].name,
        tree=account.territory.tree.name,
        open=queue.open,
        mode=queue.mode,
        guarantee=_positive(account.guarantee),
        deserved=account.deserved,
        max=account.max,
        used=used,
        demand=account.demand,
        share=account.share,
        owed=account.owed,
        borrowed=_positive({r: used[r] - account.deserved.get(r, 0) for r in account.judged(used)}),
        lent=lent,
        waiting=tuple(job.id for job in waiting),
        fault=account.fault.message if account.fault else "",
        held=_positive(held),
    )


def _positive(amounts: Mapping[str, int]) -> Resources:
    return {
        resource: amount for resource, amount in sorted(amounts.items()) if amount > 0 and resource != PODS
    }
