"""Searches in the order of preference: first in queues above their share, and from the lowest priority up."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

from berth.core.model.quantities import Resources, total
from berth.core.placement.node_sets import NodeSet, node_sets
from berth.core.placement.topology import in_rank_order
from berth.core.preemption.budget import SearchBudget
from berth.core.preemption.candidate_index import CandidateIndex
from berth.core.preemption.claimant import Reach, overshoot
from berth.core.preemption.cost import Failure, NoClaimFound, NoLegalClaim, Optimality, Rival, SearchLimit
from berth.core.preemption.highs import SETUP
from berth.core.preemption.incumbent import Incumbent
from berth.core.preemption.legality import Preemption
from berth.core.preemption.optimiser import Optimiser
from berth.core.preemption.reprieve import reprieve
from berth.core.preemption.shortlists import Listed, Shortlists
from berth.core.queues.ledger import Account
from berth.core.session.session import Assignment
from berth.core.state.node_table import Ints, Mask

_ANY = 1 << 62  # as a top priority
_HASTY_RELIEF = 2
"""A search with few steps supposes that the claimant's side gives up no more than so many of the largest pods
just to get within its share."""


class _Result(NamedTuple):
    assignment: Assignment | None
    minimal: bool
    bound: float  # on the work lost by any claim that it has not ruled out


class TieredSearch:
    """The search for one request's victims."""

    def __init__(
        self,
        preemption: Preemption,
        index: CandidateIndex,
        budget: SearchBudget,
        shortlists: dict[Hashable, Shortlists],
        rival: Rival | None = None,
    ) -> None:
        """`shortlists` are kept for the cycle, and shared by like requests.

        With a `rival`, a failure means only that no claim is preferred to it. The result may be the rival.
        """
        self._shortlists, self._rival = shortlists, rival
        self._preemption, self._index, self._budget = preemption, index, budget
        self._claimant, self._request = preemption.claimant, preemption.request
        self._has_lower = index.groups.has_lower(
            self._claimant.account, self._request.job.priority, self._request.resources
        )
        self._chosen: dict[Hashable, Mask] = {}
        self._node_sets: dict[tuple[Hashable, int], list[NodeSet]] = {}
        self._over_max = preemption.over_max()
        self._hasty = self._ran_out = False

    def run(self, proposal: Assignment | None = None) -> Assignment | Failure:
        """The `proposal` of a longer search stands in if this one finds nothing."""
        preferred = math.inf  # a bound on the claims of earlier tiers and lower priorities
        for tier, reaches in enumerate(self._tiers()):
            if self._rival and tier > self._rival.tier:
                break
            self._ran_out = False
            found, lower = self._lowest(
                reaches, self._rival if self._rival and tier == self._rival.tier else None
            )
            if found.assignment:
                return self._claim(found.assignment, found.minimal, found.bound, min(preferred, lower), tier)
            if tier == 0 and not self._possible(self._widest, _ANY):
                break
            preferred = lower
        if proposal and self._is_legal(proposal):
            return self._claim(proposal, False, preferred, preferred, 1)
        if self._hasty or self._ran_out:
            return SearchLimit()
        proven = preferred == math.inf and not self._request.has_alternatives
        return NoLegalClaim() if proven else NoClaimFound()

    def scope(self) -> tuple[Reach, Mask, Ints]:
        """All that a search could come to, however many steps it had and whichever pods it looked at."""
        self._index.drop_protected(self._choose(self._reach(self._all_relief)))
        reach = self._reach(self._all_relief)
        return reach, *self._candidates(reach, _ANY)

    @cached_property
    def _widest(self) -> Reach:
        return self._reach(self._all_relief if self._budget.steps >= 2 * SETUP else self._some_relief)

    def _candidates(self, reach: Reach, ceiling: int) -> tuple[Mask, Ints]:
        """The groups that might lose pods, and the room on each node once they all have."""
        name: Hashable = reach.above_share, ceiling, reach.owner_lines, frozenset(self._request.resources)
        chosen = self._index.groups.up_to(self._choose(reach), ceiling)
        return chosen, self._preemption.session.free_later + self._index.freeable(name, chosen)

    def _tiers(self) -> Iterator[list[Reach]]:
        """First only victims from queues above their share, then all. In each, the narrower reach first."""
        plain, account = self._reach(None), self._claimant.account
        if not plain.owner and not self._possible(self._widest, _ANY):  # as for most jobs over their share
            return
        reaches = list(dict.fromkeys([plain, self._widest]))
        judged = account.judged(self._request.resources)
        own = self._has_lower and any(account.allocated[r] > account.share.get(r, 0) for r in judged)
        yield [Reach(reach.owner, own, above_share=True) for reach in reaches]
        yield reaches

    def _lowest(self, reaches: list[Reach], rival: Rival | None) -> tuple[_Result, float]:
        """The cheapest claim with the lowest top priority in a tier, and a bound on those with a lower."""
        widest, found, lower = reaches[-1], _Result(None, False, math.inf), math.inf
        ceilings = self._index.groups.priorities_in(self._choose(widest))
        ceilings = ceilings[: bisect_right(ceilings, rival.top)] if rival else ceilings
        low, high = 0, len(ceilings) - 1
        if ceilings and not self._possible(widest, ceilings[0]):
            if not self._possible(self._widest, _ANY):
                return found, lower
            low = bisect_left(ceilings, True, 1, key=lambda top: self._possible(widest, top))
        at = low
        while low <= high:
            equal = rival if rival and ceilings[at] == rival.top else None
            result = self._cheapest(reaches, ceilings[at], equal, last=at == high and not widest.above_share)
            if result.assignment:
                top = max((unit[0].job.priority for unit in result.assignment.victims), default=-_ANY)
                found, high = result, min(at, bisect_left(ceilings, top)) - 1
            else:
                low, lower = at + 1, result.bound
            at = (low + high) // 2 if found.assignment else high
        return found, lower

    def _cheapest(self, reaches: list[Reach], ceiling: int, rival: Rival | None, *, last: bool) -> _Result:
        scale, bound = self._preemption.session.candidates.scale, math.inf
        best = Incumbent(self._budget, scale, above_share=reaches[0].above_share, last=last)
        if rival:
            best.start_from(rival)
        listed: dict[Hashable, Listed] = {}
        for reach in reaches:
            found = best.assignment and not (rival and reach is reaches[0])
            if not (self._hasty and found) and self._possible(reach, ceiling):
                chosen = self._index.groups.up_to(self._choose(reach), ceiling)
                optimiser = Optimiser(self._preemption, self._index, best, reach, chosen)
                if (key := (self._request.key, reach.above_share, ceiling)) not in self._shortlists:
                    self._shortlists[key] = Shortlists(self._index, self._request)
                same = _candidates_of(reach)
                shortlists, sets = self._shortlists[key], self._node_sets[same, ceiling]
                bound, listed[same] = optimiser.run(
                    shortlists, listed.get(same), sets, exactly=reach is reaches[-1]
                )
                self._ran_out = optimiser.ran_out
        return _Result(best.assignment, best.minimal, bound)

    def _claim(
        self, assignment: Assignment, minimal: bool, bound: float, preferred: float, tier: int
    ) -> Assignment:
        if not minimal:  # R7
            with self._preemption.assign(self._request, assignment) as preemption:
                reprieve(preemption, preemption.is_legal)
                assignment = preemption.assignment()
        nodes, victims = assignment.nodes, assignment.victims
        if not (self._rival and assignment is self._rival.claim):
            nodes = in_rank_order(self._preemption.session.node_table, self._request, nodes)
        work = sum([v.work for unit in victims for v in unit]) / self._preemption.session.candidates.scale
        unbounded = self._hasty or self._request.has_alternatives
        bound = 0 if unbounded else min(work, bound, preferred)
        tier_proven = preferred == math.inf and not unbounded
        return Assignment(nodes, victims, Optimality(work, bound, tier_proven, tier))

    def _is_legal(self, proposal: Assignment) -> bool:
        best = Incumbent(
            self._budget, self._preemption.session.candidates.scale, above_share=False, last=True
        )
        with self._preemption as preemption:
            return best.verify(preemption, proposal.nodes, proposal.victims)

    def _reach(self, relief_of: Callable[[Reach, Account], Resources] | None) -> Reach:
        """How far R1 lets the claim reach, if victims from its own side bring so much relief."""
        resources, reach = self._request.resources, Reach((), self._has_lower)
        for level in self._claimant.account.path:
            relief: Resources = {}
            if relief_of and (reach.own_queue or reach.owner) and overshoot(level, resources, owner=True):
                relief = relief_of(reach, level)
            if overshoot(level, resources, relief=relief):
                break
            owner = not overshoot(level, resources, owner=True, relief=relief)
            reach = Reach((*reach.owner, owner), reach.own_queue)
        return reach

    def _all_relief(self, reach: Reach, level: Account) -> Resources:
        """The most that could leave one of the claimant's own levels, so that it may reach further."""
        return self._most_freed(self._choose(reach), level)

    def _some_relief(self, reach: Reach, level: Account) -> Resources:
        groups, resources, relief = (
            self._index.groups,
            self._request.resources,
            self._all_relief(reach, level),
        )
        some = {r: min(n, resources.get(r, 0) + _HASTY_RELIEF * groups.largest[r]) for r, n in relief.items()}
        self._hasty |= any(
            overshoot(level, resources, owner=owner, relief=some)
            and not overshoot(level, resources, owner=owner, relief=relief)
            for owner in (False, True)
        )
        return some

    def _choose(self, reach: Reach) -> Mask:
        if (key := _candidates_of(reach)) not in self._chosen:
            self._chosen[key] = self._index.groups.choose(self._claimant, reach, self._request.job.priority)
        return self._chosen[key]

    def _possible(self, reach: Reach, ceiling: int) -> bool:
        """Whether all the candidates together would be enough."""
        if (key := (_candidates_of(reach), ceiling)) not in self._node_sets:
            self._node_sets[key] = self._suitable(reach, ceiling) if self._choose(reach).any() else []
        return bool(self._node_sets[key])

    def _suitable(self, reach: Reach, ceiling: int) -> list[NodeSet]:
        session, account = self._preemption.session, self._claimant.account
        chosen, room = self._candidates(reach, ceiling)
        if excess := self._over_max:
            level, resource, after, limit = excess
            guaranteed = any(resource in below.guarantee for below in account.path)  # It need only not grow.
            if self._most_freed(chosen, level).get(resource, 0) < (1 if guaranteed else after - limit):
                return []
        return list(node_sets(session.node_table, self._request, room))

    def _most_freed(self, chosen: Mask, level: Account) -> Resources:
        """Of a level's use. A job with `minResources` gives back more than its pods request."""
        freed, jobs = self._index.groups.total(chosen, level), self._preemption.session.cluster.surcharged
        return total([freed, *(job.min_resources for job in jobs.values())]) if jobs else freed


def _candidates_of(reach: Reach) -> Hashable:
    """Equal for reaches that differ only in the floors that victims must keep."""
    return reach.owner_lines, reach.own_queue
