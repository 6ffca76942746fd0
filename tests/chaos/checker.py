"""The promises that must survive any fault, judged from what witnesses outside berth saw. Pure.

It cannot check events that the bus lost before anyone read them. It does not count the room of unpinned
pods, or of evicted ones during their grace period. The workload creates its pods gated and its Jobs
suspended, so no pod here passes a webhook that is down.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import groupby
from math import inf
from typing import NamedTuple

from berth.bus.messages import Event

IN_FLIGHT = 3.0
"""Seconds after a decision has ended in which a call that it had begun may still arrive."""
YEAR = 365 * 86400
"""How far the services' clock jumps."""


class Act(NamedTuple):
    """An eviction or a release that the API server carried out."""

    time: float
    pod: str
    uid: str
    node: str = ""  # to which a release pinned it
    decision: str = ""  # that a release cites


class Loss(NamedTuple):
    """The bus's data was destroyed."""

    time: float
    back: float  # when the empty bus was started
    unread_since: float  # the journal may have held later events that nobody had read yet


@dataclass
class Evidence:
    capacity: dict[str, int]  # by node
    sizes: dict[str, int]  # of a pod, by its key and by its job's
    hold: float  # seconds for which a claim keeps its room
    stored: list[tuple[float, Event]] = field(default_factory=list)  # the journal, with NATS's own times
    heard: list[Event | None] = field(default_factory=list)  # None: the subscriber was told of a loss
    evictions: list[Act] = field(default_factory=list)
    releases: list[Act] = field(default_factory=list)
    left: dict[str, float] = field(default_factory=dict)  # uid -> when the workload deleted it, or saw it go
    losses: list[Loss] = field(default_factory=list)


def violations(evidence):
    checks = lost, misnumbered, unfounded, released_unfounded, evicted_twice, evicted_early, promised_twice
    return [f"{check.__name__}: {fault}" for check in checks for fault in check(evidence)]


def standing(heard):
    """The decisions in force, by id, for a subscriber that has heard this."""
    decisions = {}
    for event in heard:
        _apply(decisions, event)
    return decisions


def _apply(decisions, event):
    if event is None:
        decisions.clear()
        return
    for name in event.replaces:
        decisions.pop(name, None)
    if event.verdict not in ("withdrawn", "fulfilled"):
        decisions[event.id] = event


def lost(evidence):
    """Whatever was stored or acted on reached the subscriber, unless the bus's data went first."""
    heard = {event.id for event in evidence.heard if event}
    if (told := evidence.heard.count(None)) != len(evidence.losses):
        yield f"the subscriber was told of {told} losses of data, and there were {len(evidence.losses)}"
    for time, event in evidence.stored:
        if event.id not in heard and not unwitnessed(evidence, time):
            yield f"{event.id} was stored and never heard"
    known = heard | {event.id for _, event in evidence.stored}
    for release in evidence.releases:
        if release.decision not in known and not unwitnessed(evidence, release.time):
            yield f"{release.pod} was released by {release.decision}, which was never heard"


def misnumbered(evidence):
    """An id names one event, and new ids come in order without gaps, or else after word of a loss."""
    seen, last, restored = {}, {}, _restored(evidence)
    excused = False
    for event in evidence.heard:
        if event is None:
            excused = True
        elif event.id in seen:
            if seen[event.id] != event:
                yield f"two events have the id {event.id}"
        else:
            seen[event.id] = event
            series, _, number = event.id.rpartition("-")
            if not excused and int(number) != last.get(series, 0) + 1:
                yield f"{event.id} came after number {last.get(series, 0)}"
            if not excused and last and series not in last:
                yield f"{event.id} is from a new ledger, though the bus kept its data"
            last[series] = int(number)
            excused = excused and event.id in restored


def _restored(evidence):
    """The ids of the standing decisions that were published again after a loss."""
    return {
        event.id
        for time, event in evidence.stored
        if any(event.time < loss.back < time for loss in evidence.losses)
    }


def unwitnessed(evidence, time):
    """Whether what was stored at this time may have been destroyed before it was read."""
    return any(loss.unread_since <= time <= loss.back for loss in evidence.losses)


def unfounded(evidence):
    """Each evicted pod is named, by UID, in a decision that was stored before and had not ended."""
    for eviction in evidence.evictions:
        if not claims_behind(evidence, eviction) and not unwitnessed(evidence, eviction.time):
            yield f"{eviction.pod} ({eviction.uid}) was evicted at {eviction.time:.2f}"


def released_unfounded(evidence):
    """The same for a release and the start that it cites. One that cites nothing known is `lost`."""
    known = {event.id: (time, event) for time, event in reversed(evidence.stored)}
    stored = [(_first_stored(evidence, time, event), event) for time, event in known.values()]
    for release in evidence.releases:
        if release.decision in known:
            _, start = known[release.decision]
            names = start.verdict == "start" and start.uids.get(release.pod) == release.uid
            stands = any(event.id == start.id for _, event in _in_force(stored, release.time))
            if not (names and stands and release.node in ("", start.placement[release.pod])):
                yield f"{release.pod} was released at {release.time:.2f}, citing {start.id}"


def _first_stored(evidence, time, event):
    """If only a restored copy was read, the earliest that the destroyed one can have been stored."""
    losses = (loss for loss in evidence.losses if event.time < loss.time and loss.back < time)
    return min((max(event.time, loss.unread_since) for loss in losses), default=time)


def _in_force(stored, moment):
    earlier = [(time, event) for time, event in stored if time <= moment]
    ended = {name for time, event in earlier if time < moment - IN_FLIGHT for name in event.replaces}
    return [(time, event) for time, event in earlier if event.id not in ended]


def claims_behind(evidence, eviction):
    wiped = max((loss.time for loss in evidence.losses if loss.back < eviction.time), default=0)
    return [
        event
        for time, event in _in_force(evidence.stored, eviction.time)
        if eviction.pod in event.evict and event.uids.get(eviction.pod) == eviction.uid and time > wiped
    ]


def evicted_twice(evidence):
    """A second eviction under the same name would be of a replacement, which `unfounded` finds."""
    for (pod, uid), count in Counter((e.pod, e.uid) for e in evidence.evictions).items():
        if count > 1:
            yield f"{pod} ({uid}) was evicted {count} times"


def evicted_early(evidence):
    for loss in evidence.losses:
        for eviction in evidence.evictions:
            if loss.back < eviction.time < loss.time + evidence.hold:
                yield f"{eviction.pod} was evicted {eviction.time - loss.time:.1f} s after a loss of data"


def promised_twice(evidence):
    """No node is overbooked: by the pods pinned to it, or by those and the decisions after a session."""
    gone = dict(evidence.left)
    for eviction in evidence.evictions:
        gone[eviction.uid] = min(eviction.time, gone.get(eviction.uid, inf))

    def pinned(time):
        there = (act for act in evidence.releases if act.node and act.time <= time < gone.get(act.uid, inf))
        return {(act.pod, act.node): evidence.sizes.get(act.pod, 0) for act in there}

    for release in evidence.releases:
        yield from _overbooked(evidence, pinned(release.time), f"once {release.pod} was released")
    decisions, restored = {}, _restored(evidence)
    for time, session in groupby(evidence.heard, lambda event: event and event.time):
        for event in session:
            _apply(decisions, event)
        if event and event.id not in restored:
            leaving = {pod for decision in decisions.values() for pod in decision.evict}
            booked = {seat: size for seat, size in pinned(time).items() if seat[0] not in leaving}
            for decision in decisions.values():
                size = evidence.sizes.get(decision.job, 0)
                booked |= {seat: evidence.sizes.get(seat[0], size) for seat in decision.placement.items()}
            yield from _overbooked(evidence, booked, f"after {event.id}")


def _overbooked(evidence, booked, when):
    nodes = defaultdict(dict)
    for (pod, node), size in booked.items():
        nodes[node][pod] = size
    for node, pods in nodes.items():
        if sum(pods.values()) > (room := evidence.capacity.get(node, inf)):
            yield f"{node} has room for {room}, and {when} it is promised to {pods}"


def differences(decisions, plan, *, reasons=True):
    """Between standing events and the decisions that `berth plan -o json` prints."""

    def gist(job, verdict, placement, evict, codes):
        return (
            job,
            verdict,
            *sorted(placement.items()),
            *sorted(evict),
            *sorted(set(codes) if reasons else ()),
        )

    ours = {gist(e.job, e.verdict, e.placement, e.evict, [r.code for r in e.reasons]) for e in decisions}
    fresh = {
        gist(d["job"], d["verdict"], d["placement"], d["evict"], [r["code"] for r in d["reasons"]])
        for d in plan["decisions"]
    }
    return [*(f"only stands: {d}" for d in ours - fresh), *(f"only planned: {d}" for d in fresh - ours)]
