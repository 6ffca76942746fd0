"""Gives one job at a time the room it may have: a start if it can, else a claim."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext
from itertools import chain

import numpy as np
from msgspec.structs import replace

from berth.core.model.decisions import Decision, Hold
from berth.core.model.fleet import Ints
from berth.core.model.jobs import Job
from berth.core.queues.accounts import held_pods
from berth.core.queues.admission import over_deserved, over_max
from berth.core.queues.ledger import Account
from berth.core.reclaim import verdicts
from berth.core.reclaim.asks import Ask
from berth.core.reclaim.claims import Hunt
from berth.core.reclaim.gathering import Gathering
from berth.core.reclaim.growth import Growth
from berth.core.reclaim.holds import is_advice, new_hold
from berth.core.reclaim.refusals import cannot_claim
from berth.core.reclaim.rules import Rules
from berth.core.reclaim.session import Session
from berth.core.reclaim.standing import Upheld, uphold
from berth.core.reclaim.stock import Stock
from berth.core.reclaim.trial import Claim, Trial
from berth.core.reclaim.work import Allowance


class Granter:
    def __init__(
        self,
        session: Session,
        crowded: frozenset[str],
        dead_ends: Mapping[str, str],
        lapsed: Sequence[Hold],
        growth: Growth,
    ) -> None:
        self._growth = growth
        self._session, self._crowded, self._old_dead_ends = session, crowded, dead_ends
        self._lapsed: dict[str, list[Hold]] = defaultdict(list)
        for hold in lapsed:
            self._lapsed[hold.decision.job_id].append(hold)
        movable = int(session.cluster.occupancy.movable.sum())
        self._allowance = Allowance(len(session.fleet), movable, len(session.cluster.waiting))
        self._stock: Stock | None = None
        self._failures: dict[Hashable, bool] = {}
        """What has been tried in vain, and whether it ran out of work."""
        self._hunted: set[Hashable] = set()
        self._digests: dict[Hashable, str] = {}
        self.holds: list[Hold] = []
        self.dead_ends: dict[str, str] = {}
        self.cut_short: set[str] = set()
        self.progressed = False
        """Some start or claim is new."""
        self.hurried = False
        """Some search got less than its usual work or none, which the next session can give it."""

    def reinstate(self, holds: Sequence[Hold]) -> set[str]:
        """Repeats the decisions that are still right. Returns the jobs that lost room vacated for them."""
        session, losers = self._session, set()
        promised = np.zeros_like(session.free_later)

        def promise(hold: Hold, sign: int) -> None:
            for _, pod, name in held_pods(session.cluster, [hold]):
                if name in session.fleet.index:
                    promised[:, session.fleet.index[name]] += sign * session.fleet.vector(pod.requests)

        for hold in chain(holds, *self._lapsed.values()):
            promise(hold, 1)
        for hold in holds:
            if self._leans_on_lapsed(hold):
                self._lapsed[hold.decision.job_id].append(hold)
                continue
            promise(hold, -1)
            if not self._repeat(hold, promised) and hold.acted:
                losers.add(hold.decision.job_id)
        return losers

    def _leans_on_lapsed(self, hold: Hold) -> bool:
        """Advice that may look wrong only because that before it has lapsed waits for its turn as well."""
        session = self._session
        if hold.acted or not self._lapsed or not is_advice(session.cluster, hold):
            return False
        upheld = uphold(session, hold, session.cluster.waiting[hold.decision.job_id])
        return upheld is None or upheld.spared

    def offer(self, job: Job, gathering: Gathering) -> list[Account] | None:
        """Places the job's minimum or one further pod, if it can, and returns the queues that lose pods."""
        session, account = self._session, self._session.account(job)
        asks = [(ask, gathering.yields_to(ask)) for ask in session.choices(job)]
        asks = [(a, up) for a, up in asks if not self._futile(a, up) and not over_deserved(account, a.pinned)]
        self.cut_short.discard(job.id)
        guest = not gathering.is_for(job) and job.id not in self._lapsed
        if guest and any(lifted and self._start(ask, False) for ask, lifted in asks):
            return []  # It could have had gathered room, but does not need it.
        for attempt in (self._renew, self._start, self._grow, self._claim) if asks else ():
            for ask, lifted in asks:
                with gathering.lifted() if lifted else nullcontext():
                    if (claim := attempt(ask, lifted)) is not None:
                        return [unit[0].account for unit in claim.victims]
        return None

    def _futile(self, ask: Ask, lifted: bool) -> bool:
        """The quick answer for most of a backlog: others like it found no room, and it cannot claim."""
        if ask.job.id in self._lapsed or self._growth.is_open_to(ask.job) or not self._beyond_share(ask):
            return False
        if self._failures.get(("start", ask.key, lifted)) is False:
            return not self._session.anyone_leaves or ("wait", ask.key, lifted) in self._failures
        return not lifted and not self._may_fit(ask)

    def _beyond_share(self, ask: Ask) -> bool:
        """True if R1 leaves nobody to take, which is known without looking at any node."""
        account = self._session.account(ask.job)
        if not Rules(account, ask.request).overshoot(account, owed=False):
            return False
        return not self._stocked().lots.has_juniors(account, ask.job.priority)

    def _stocked(self) -> Stock:
        self._stock = self._stock or Stock(self._session)
        return self._stock

    def forget_failures(self) -> None:
        self._failures.clear()

    def turn_to_advice(self) -> None:
        """Berth's own claims are made. Advice may name victims that are out of their reach."""
        self._session.candidates.enforce(False)
        self._stock, self._digests = None, {}
        self.forget_failures()

    def _has_its_turn(self, job: Job) -> bool:
        return job.gated == self._session.candidates.enforcing

    def _grow(self, ask: Ask, _lifted: bool) -> Claim | None:
        return Claim([], []) if self._growth.offer(ask) else None

    def _repeat(self, hold: Hold, promised: Ints | None = None) -> Claim | None:
        """`promised` is the room of the holds that come after this one."""
        session = self._session
        upheld = uphold(session, hold, session.cluster.waiting[hold.decision.job_id])
        if upheld is None:
            return None
        ask, claim, _ = upheld
        revocable = claim.victims and hold.broken.isdisjoint(unit[0].job.id for unit in claim.victims)
        if revocable and self._may_fit(ask):
            free = session.free_later - (0 if promised is None else promised)
            if (nodes := self._place(ask, free, now=False)) is not None:
                return self._grant(ask, Claim(nodes, []), hold)
        return self._grant(ask, claim, hold, self._unchanged(hold.decision, upheld))

    def _unchanged(self, decision: Decision, upheld: Upheld) -> Decision | None:
        ready = not upheld.claim.victims and self._free_now(upheld.ask, upheld.claim.nodes)
        return decision if not upheld.spared and ready == (decision.verdict == "start") else None

    def _renew(self, ask: Ask, _lifted: bool) -> Claim | None:
        """Advice that nobody took is given again, unchanged, if it is still right in its turn."""
        lapsed = self._lapsed.get(ask.job.id, [])
        for hold in lapsed[:3]:
            due = hold.decision.verdict == "start" or self._has_its_turn(ask.job)
            if due and (claim := self._repeat(hold)):
                lapsed.remove(hold)
                return claim
        return None

    def _start(self, ask: Ask, lifted: bool) -> Claim | None:
        session = self._session
        if ("start", ask.key, lifted) in self._failures or not self._may_fit(ask):
            return None
        nodes = self._place(ask, np.minimum(session.free_now, session.free_later), now=True)
        if nodes is None:
            self._failures["start", ask.key, lifted] = ask.job.id in self.cut_short
            return None
        return self._grant(ask, Claim(nodes, []))

    def _claim(self, ask: Ask, lifted: bool) -> Claim | None:
        session, job = self._session, ask.job
        if not self._has_its_turn(job) or cannot_claim(session, ask):
            return None
        if session.anyone_leaves and ("wait", ask.key, lifted) not in self._failures and self._may_fit(ask):
            if (nodes := self._place(ask, session.free_later.copy(), now=False)) is not None:
                return self._grant(ask, Claim(nodes, []))
            self._failures["wait", ask.key, lifted] = False
        if not job.may_preempt:
            return None
        key = "claim", ask.key, lifted, job.queue, job.priority, frozenset(session.truces(job))
        if key not in self._failures and (claim := self._hunt(ask, key)):
            return self._grant(ask, claim)
        if self._failures[key]:
            self.cut_short.add(job.id)
            if key in self._digests:
                self.dead_ends[job.id] = self._digests[key]
        return None

    def _hunt(self, ask: Ask, key: Hashable) -> Claim | None:
        self._failures[key] = False
        if self._beyond_share(ask):
            return None
        if key in self._hunted and not self._allowance.may_repeat():
            self._failures[key] = self.hurried = True
            return None
        self._hunted.add(key)
        work = self._allowance.grant(len(ask.pods))
        hunt, granted = Hunt(Trial(self._session, ask), self._stocked(), work), work.left
        known = self._digests.get(key) or self._old_dead_ends.get(ask.job.id)
        if known and known == hunt.digest():
            self._failures[key], self._digests[key] = True, known
            return None
        if claim := hunt.run():
            del self._failures[key]
            self._hunted.discard(key)
            return claim
        self._allowance.charge(granted - work.left)
        self._failures[key] = work.exhausted
        if work.exhausted and granted - work.left > work.glance:
            self.hurried |= not work.full
            if work.full:
                self._digests[key] = hunt.digest()
        return None

    def _may_fit(self, ask: Ask) -> bool:
        """False if A2, or the screening, already rules out a placement without victims."""
        session = self._session
        crowded = ask.job.id in self._crowded and not session.taken
        return not crowded and not over_max(session.account(ask.job), ask.request)

    def _place(self, ask: Ask, free: Ints, *, now: bool) -> list[int] | None:
        session, work = self._session, self._allowance.placing(len(ask.pods))
        neighbours = [session.near_later, session.near_now] if now else [session.near_later]
        nodes = session.placers[session.account(ask.job).root].place(ask, free, neighbours, work)
        if work.exhausted:
            self.cut_short.add(ask.job.id)
        return nodes

    def _free_now(self, ask: Ask, nodes: Sequence[int]) -> bool:
        session, needed = self._session, dict[int, Ints]()
        if ask.job.id in session.unready:
            return False
        for pod, shape, node in zip(ask.pods, ask.shapes, nodes, strict=True):
            needed[node] = needed.get(node, 0) + shape.vector
            if shape.social and session.near_now.conflicts(pod, node):
                return False
        return all(((session.free_now[:, node] >= need) | (need == 0)).all() for node, need in needed.items())

    def _grant(
        self, ask: Ask, claim: Claim, old: Hold | None = None, decision: Decision | None = None
    ) -> Claim:
        """Commits a start or claim. It continues the hold `old`, and repeats `decision` if one is given."""
        session = self._session
        ready = not claim.victims and self._free_now(ask, claim.nodes)
        if decision is None and old and old.acted and claim.victims:
            decision = verdicts.narrowed(old.decision, claim)
        if decision is None:
            decision = (
                verdicts.start(session, ask, claim.nodes) if ready else verdicts.claim(session, ask, claim)
            )
        session.commit(ask, claim.nodes, claim.victims, now=ready)
        hold = new_hold(session, decision, claim.victims)
        if old and session.now < old.expires:
            hold = replace(
                hold, expires=old.expires, victims=(*(v for v in old.victims if v.gone), *hold.victims)
            )
        self.holds.append(hold)
        self.progressed |= old is None
        self.cut_short.discard(ask.job.id)
        self.dead_ends.pop(ask.job.id, None)
        if self._stock:
            self._stock.lots.changed(session.account(ask.job))
            for victim in (victim for unit in claim.victims for victim in unit):
                self._stock.lots.changed(victim.account)
                self._stock.strike(victim)
        return claim
