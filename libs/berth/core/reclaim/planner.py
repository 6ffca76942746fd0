"""The plan of a scheduling session: admission, placement and eviction decided as one step."""

from collections.abc import Container, Iterator, Sequence

from msgspec.structs import replace

from berth.core.model.cluster import Cluster
from berth.core.model.decisions import NO_MEMORY, Accounts, Decision, Memory, Plan, Screening, Verdict
from berth.core.model.jobs import Job
from berth.core.model.reasons import Reason
from berth.core.queues.accounts import account
from berth.core.queues.gangs import is_whole
from berth.core.queues.ledger import Account
from berth.core.queues.order import Rota, rank
from berth.core.reclaim.claims import FORGET
from berth.core.reclaim.gathering import Gathering, overdue_at
from berth.core.reclaim.granter import Granter
from berth.core.reclaim.holds import review
from berth.core.reclaim.refusals import OUT_OF_WORK, Refusals, barred
from berth.core.reclaim.screening import screen
from berth.core.reclaim.session import Session

_RECONSIDERED = 16
"""Up to this many jobs that were passed over are offered a claim's leftover room before later jobs are."""


def decide(cluster: Cluster, now: float, memory: Memory = NO_MEMORY) -> Plan:
    """A whole session in one process."""
    screening = screen(cluster)
    return plan(cluster, now, memory, screening, account(cluster, screening, memory))


def plan(cluster: Cluster, now: float, memory: Memory, screening: Screening, accounts: Accounts) -> Plan:
    return Planner(cluster, now, memory, screening, accounts).plan


def plan_for(cluster: Cluster, now: float, memory: Memory, job_ids: Container[str]) -> Plan:
    """A plan that offers room to these jobs alone. The others keep their holds, and count in the shares."""
    screening = screen(cluster)
    accounts = account(cluster, screening, memory)
    queues = (replace(q, waiting=tuple(i for i in q.waiting if i in job_ids)) for q in accounts.queues)
    return plan(cluster, now, memory, screening, replace(accounts, queues=tuple(queues)))


class Planner:
    """Makes the plan. The session stays as the plan leaves it, for whoever wants to ask why."""

    def __init__(
        self, cluster: Cluster, now: float, memory: Memory, screening: Screening, accounts: Accounts
    ) -> None:
        past = review(cluster, memory, now)
        self.session = session = Session(cluster, now, accounts, past.cool_downs)
        self._granter = granter = Granter(session, screening.crowded, memory.dead_ends, past.lapsed)
        self._gatherings: dict[Account, Gathering] = {}
        self._places = {job_id: i for queue in accounts.queues for i, job_id in enumerate(queue.waiting)}
        jobs = [cluster.waiting[job_id] for job_id in self._places]
        owed_room = granter.reinstate(past.standing)
        for root in session.ledger.roots:
            ours = [job for job in jobs if session.account(job).root is root and not barred(session, job)]
            last = memory.turns.get(root.territory.tree.name)
            self._gatherings[root] = Gathering(session, ours, last)
            first = sorted((job for job in ours if job.id in owed_room or self._stranded(job)), key=rank)
            while self._round(root, first, ours):
                granter.forget_failures()
        turns = {root.territory.tree.name: g.turn for root, g in self._gatherings.items() if g.turn}
        memory = Memory(tuple(granter.holds), past.cool_downs, turns, granter.dead_ends)
        decisions = (*(hold.decision for hold in granter.holds), *self._refusals(accounts))
        self.plan = Plan(accounts, decisions, memory, min(self._deadlines(memory, jobs), default=None))

    def _stranded(self, job: Job) -> bool:
        """A gang that runs below its minimum, or that another system has admitted."""
        return (bool(job.running) or job.admitted) and not is_whole(job, self.session.present(job))

    def _round(self, root: Account, first: Sequence[Job], jobs: Sequence[Job]) -> bool:
        """Offers room to every job in order. Says whether any took it, which may give others a chance."""
        session, granter, gathering = self.session, self._granter, self._gatherings[root]
        before = len(granter.holds)
        for job in first:
            if not is_whole(job, session.present(job)):
                granter.offer(job, gathering)
        rota, passed = Rota(root), list[Job]()
        for job in jobs:
            if session.backlog(job):
                rota.add(session.account(job), self._places[job.id], job.id)
        while (turn := rota.pop()) is not None:
            job = session.cluster.waiting[turn[2]]
            victims = granter.offer(job, gathering)
            if victims is None:
                passed.append(job)
                continue
            again = [job] if session.backlog(job) else []
            if victims and len(passed) <= _RECONSIDERED:
                granter.forget_failures()
                again, passed = again + passed, []
            for other in again:
                rota.add(session.account(other), self._places[other.id], other.id)
            for changed in {session.account(job), *victims}:
                rota.refresh(changed)
        return len(granter.holds) > before

    def _refusals(self, accounts: Accounts) -> Iterator[Decision]:
        session, refusals = self.session, Refusals(self.session)
        for job in sorted(session.cluster.waiting.values(), key=lambda job: (job.queue, rank(job))):
            if not job.queue or not session.backlog(job):
                continue
            if rejection := accounts.rejected.get(job.id):
                yield _refusal(job, "reject", [rejection])
                continue
            reasons = refusals.of(job)
            if job.id in self._granter.cut_short:
                reasons = [reasons[0], OUT_OF_WORK, *reasons[1:]]
            gathering = (gathering.reason(job) for gathering in self._gatherings.values())
            yield _refusal(job, "wait", [*reasons, *filter(None, gathering)])

    def _deadlines(self, memory: Memory, jobs: Sequence[Job]) -> Iterator[float]:
        session = self.session
        times = [hold.expires for hold in memory.holds]
        times += [
            t.since + session.account(session.cluster.jobs[t.job]).queue.max_wait
            for t in memory.turns.values()
        ]
        times.append(session.candidates.next_release() or 0)
        for job in jobs:
            if session.backlog(job):
                times += [session.cooling_until(job), 0 if job.created is None else overdue_at(session, job)]
        if self._granter.hurried and (memory.dead_ends or self._granter.progressed):
            times.append(session.now + 1)
        elif memory.dead_ends:
            times.append((session.now // FORGET + 1) * FORGET)
        return (time for time in times if time > session.now)


def _refusal(job: Job, verdict: Verdict, reasons: Sequence[Reason]) -> Decision:
    return Decision(job.name, job.kind, job.queue, verdict, tuple(reasons))
