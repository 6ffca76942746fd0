"""The checker passes a sound history, and names each way of spoiling it."""

from collections import Counter

import pytest
from msgspec.structs import replace

from berth.bus.messages import Event, Revision
from berth.core.model.reasons import Reason
from tests.chaos.checker import Act, Evidence, Loss, differences, standing, violations
from tests.chaos.faults import DATA_LOSS, KINDS, schedule


def event(name, time, job, verdict, **fields):
    fixed = {"cluster": "default", "kind": "Pod", "queue": "q", "revision": Revision("e", 1)}
    return Event(id=name, time=time, job=job, verdict=verdict, **fixed, **fields)


CLAIM = event("l-3", 10, "new", "claim", placement={"new": "n1"}, evict=("old",), uids={"old": "u1"})
EVICTION = Act(11, "old", "u1")
STORY = (
    event("l-1", 1, "old", "start", placement={"old": "n1"}, uids={"old": "u1"}),
    event("l-2", 2, "old", "fulfilled", replaces=("l-1",)),
    CLAIM,
    event("l-4", 13, "new", "start", placement={"new": "n1"}, uids={"new": "u2"}, replaces=("l-3",)),
)
RELEASES = (Act(1.5, "old", "u1", "n1", "l-1"), Act(14, "new", "u2", "n1", "l-4"))
LATE = event("l-5", 20, "late", "start", placement={"late": "n1"})
WITHDRAWN = event("l-5", 13.5, "new", "withdrawn", replaces=("l-4",))
MOVED = event("l-5", 20, "new", "start", placement={"new": "n2"})
LOSS = Loss(time=10.5, back=10.8, unread_since=10.1)
RESTORED = [(e.time + 0.1, e) for e in STORY[:3]] + [(10.9, CLAIM)]


def history(events=STORY, **changes):
    fields = {
        "stored": [(e.time + 0.1, e) for e in events],
        "heard": list(events),
        "evictions": [EVICTION],
        "releases": list(RELEASES),
    }
    return Evidence({"n1": 8}, {"old": 8, "new": 8, "late": 1}, 9, **fields | changes)


def after_a_loss(**changes):
    fields = {"stored": RESTORED, "heard": [*STORY[:3], None, CLAIM], "releases": RELEASES[:1]}
    return history(losses=[LOSS], **fields | changes)


def restored_unread(release):
    """One session decided on a wait and a start. The bus lost its data when only the wait had been read."""
    wait, start = event("l-1", 10, "other", "wait"), replace(STORY[0], id="l-2", time=10)
    stored, heard = [(10.1, wait), (15, start)], [wait, None, start]
    return after_a_loss(stored=stored, heard=heard, evictions=[], releases=[release._replace(decision="l-2")])


CASES = {
    "sound": (history(), set()),
    "delivered-again": (history(heard=[*STORY, STORY[-1]]), set()),
    "evicted-once-the-holds-are-over": (after_a_loss(evictions=[Act(20, "old", "u1")]), set()),
    "last-event-never-heard": (history(heard=STORY[:3]), {"lost"}),
    "event-skipped": (history(heard=[STORY[0], *STORY[2:]]), {"lost", "misnumbered", "promised_twice"}),
    "released-by-nothing-stored": (history(STORY[:3]), {"lost"}),
    "loss-untold": (after_a_loss(heard=STORY[:3], evictions=[]), {"lost"}),
    "data-lost-by-a-restart": (history(heard=[*STORY, None]), {"lost"}),
    "out-of-order": (
        history([*STORY, event("l-6", 21, "a", "wait"), event("l-5", 21, "b", "wait")]),
        {"misnumbered"},
    ),
    "ledger-forgotten": (history([*STORY, event("m-1", 20, "a", "wait")]), {"misnumbered"}),
    "id-reused": (history([*STORY, event("l-1", 20, "other", "wait")]), {"misnumbered"}),
    "bystander-evicted": (history(evictions=[EVICTION, Act(11, "other", "u9")]), {"unfounded"}),
    "evicted-before-it-was-stored": (history(evictions=[Act(10.05, "old", "u1")]), {"unfounded"}),
    "replacement-evicted": (history(evictions=[EVICTION, Act(12, "old", "u3")]), {"unfounded"}),
    "claim-had-ended": (history(evictions=[Act(30, "old", "u1")], left={"u1": 12}), {"unfounded"}),
    "claim-was-destroyed": (
        after_a_loss(stored=RESTORED[:3], evictions=[Act(20, "old", "u1")]),
        {"unfounded"},
    ),
    "released-before-it-was-stored": (
        history(releases=[RELEASES[0], RELEASES[1]._replace(time=13.05)]),
        {"released_unfounded"},
    ),
    "released-by-a-leader-that-woke-up": (
        history([*STORY, WITHDRAWN], releases=[RELEASES[0], RELEASES[1]._replace(time=30)]),
        {"released_unfounded"},
    ),
    "released-by-a-start-that-was-destroyed-unread": (restored_unread(Act(10.3, "old", "u1", "n1")), set()),
    "released-before-a-destroyed-start-was-stored": (
        restored_unread(Act(10.05, "old", "u1", "n1")),
        {"released_unfounded"},
    ),
    "replacement-released-by-a-destroyed-start": (
        restored_unread(Act(10.3, "old", "u3", "n1")),
        {"released_unfounded"},
    ),
    "released-as-it-was-withdrawn": (history([*STORY, WITHDRAWN]), set()),
    "pinned-elsewhere": (
        history(releases=[RELEASES[0], RELEASES[1]._replace(node="n2")]),
        {"released_unfounded"},
    ),
    "replacement-released": (
        history(releases=[RELEASES[0], RELEASES[1]._replace(uid="u3")]),
        {"released_unfounded"},
    ),
    "room-of-a-withdrawn-start-given-away": (
        history([*STORY, WITHDRAWN, replace(LATE, id="l-6")]),
        {"promised_twice"},
    ),
    "pinned-pod-placed-elsewhere": (
        history([*STORY, replace(MOVED, replaces=("l-4",)), replace(LATE, id="l-6")]),
        {"promised_twice"},
    ),
    "evicted-twice": (history(evictions=[EVICTION, Act(11.5, "old", "u1")]), {"evicted_twice"}),
    "evicted-soon-after-a-loss": (after_a_loss(), {"evicted_early"}),
    "start-in-taken-room": (history([*STORY, LATE]), {"promised_twice"}),
    "start-in-held-room": (
        history([*STORY[:3], replace(LATE, id="l-4")], releases=RELEASES[:1]),
        {"promised_twice"},
    ),
    "released-before-the-victim-left": (
        history(STORY[:3], releases=[RELEASES[0], Act(10.5, "new", "u2", "n1", "l-3")]),
        {"promised_twice", "released_unfounded"},
    ),
}


@pytest.mark.parametrize(("evidence", "expected"), CASES.values(), ids=CASES)
def test_the_checker_finds_exactly_what_is_wrong(evidence, expected):
    assert {found.partition(":")[0] for found in violations(evidence)} == expected


def test_standing_decisions_are_compared_with_a_plan():
    waiting = event("l-5", 20, "late", "wait", reasons=(Reason("no-room", ""),))
    decisions = standing([*STORY, waiting]).values()
    start = {"job": "new", "verdict": "start", "placement": {"new": "n1"}, "evict": [], "reasons": []}
    wait = {"job": "late", "verdict": "wait", "placement": {}, "evict": [], "reasons": [{"code": "no-room"}]}
    assert differences(decisions, {"decisions": [start, wait]}) == []
    assert differences(decisions, {"decisions": [start]}) == ["only stands: ('late', 'wait', 'no-room')"]
    assert len(differences(decisions, {"decisions": [start | {"placement": {"new": "n2"}}, wait]})) == 2


@pytest.mark.parametrize(("count", "each"), [(len(KINDS), 1), (300, 7)])
def test_a_seed_fixes_a_schedule_that_has_every_kind(count, each):
    rounds = schedule(1, count)
    assert rounds == schedule(1, count) != schedule(2, count)
    dealt = Counter(kind for kinds in rounds for kind in kinds)
    assert min(dealt[kind] for kind in KINDS) == each
    assert count <= dealt.total() < count + max(map(len, rounds))
    assert all(kinds[0] == DATA_LOSS for kinds in rounds if DATA_LOSS in kinds)
