"""Use, demand, shares and order of every queue: the queue service's part of a session."""

from collections import defaultdict
from collections.abc import Iterable

from berth.core.model.cluster import Cluster
from berth.core.model.decisions import Accounts, Hold, Memory, QueueStatus, Screening, TreeStatus
from berth.core.model.jobs import Job
from berth.core.model.pods import Pod
from berth.core.model.quantities import Resources, total
from berth.core.model.reasons import Reason
from berth.core.queues.admission import beyond_max
from berth.core.queues.check import problems
from berth.core.queues.gangs import Roster
from berth.core.queues.ledger import Account, Ledger
from berth.core.queues.order import rank
from berth.core.queues.shares import divide, positive


def account(cluster: Cluster, screening: Screening, memory: Memory) -> Accounts:
    ledger = Ledger(cluster)
    rejected, waiting = {}, defaultdict[str, list[Job]](list)
    for job in sorted(cluster.waiting.values(), key=rank):
        if (leaf := ledger.by_name.get(job.queue)) and not leaf.fault:
            if reason := screening.rejected.get(job.id) or _too_large(job, leaf):
                rejected[job.id] = reason
            else:
                waiting[job.queue].append(job)
    asked = {name: total(p.requests for job in jobs for p in job.pending) for name, jobs in waiting.items()}
    divide(ledger.accounts, asked)
    held: dict[Account, Resources] = {}
    for job, pod, _ in held_pods(cluster, memory.holds):
        if job.queue in ledger.by_name:
            ledger.by_name[job.queue].add(pod.requests)
            for level in ledger.by_name[job.queue].path:
                held[level] = total([held.get(level, {}), pod.requests])
    lent: dict[Account, Resources] = {}
    for parent in ledger.accounts:
        if parent.children:
            lent.update(zip(parent.children, _lent(parent, lent.get(parent, {})), strict=True))
    return Accounts(
        trees=tuple(_tree_status(root) for root in ledger.roots),
        queues=tuple(
            [_status(a, lent[a], held.get(a), waiting.get(name)) for name, a in ledger.by_name.items()]
        ),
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


def _lent(parent: Account, outside: Resources) -> list[Resources]:
    """What each child deserves and leaves to others, scaled down to what those others really borrow."""
    children = parent.children
    lent: list[Resources] = [{} for _ in children]
    for resource in sorted({r for child in children for r in child.deserved}):
        idle, borrowed = [], outside.get(resource, 0)
        for child, theirs in zip(children, lent, strict=True):
            deserved = child.deserved.get(resource, 0)
            if (used := child.used[resource]) > deserved:
                borrowed += used - deserved
            elif (amount := deserved - child.books(resource)) > 0:
                idle.append((theirs, amount))
        whole = sum([amount for _, amount in idle])
        for theirs, amount in idle:
            if part := amount if borrowed >= whole else amount * borrowed // whole:
                theirs[resource] = part
    return lent


def _tree_status(root: Account) -> TreeStatus:
    tree = root.territory.tree
    return TreeStatus(tree.name, tree.fairness, int(root.territory.nodes.sum()), root.max)


def _status(account: Account, lent: Resources, held: Resources | None, jobs: list[Job] | None) -> QueueStatus:
    queue, used, deserved = account.queue, positive(account.used), account.deserved
    return QueueStatus(
        name=queue.name,
        parent=account.levels[1].name,
        tree=account.territory.tree.name,
        open=queue.open,
        mode=queue.mode,
        guarantee=positive(account.guarantee) if account.guarantee else {},
        deserved=deserved,
        max=account.max,
        used=used,
        demand=account.demand,
        share=account.share,
        owed=account.owed,
        borrowed={r: over for r in account.judged(used) if (over := used[r] - deserved.get(r, 0)) > 0},
        lent=lent,
        waiting=tuple(job.id for job in jobs) if jobs else (),
        fault=account.fault.message if account.fault else "",
        held=positive(held) if held else {},
    )
