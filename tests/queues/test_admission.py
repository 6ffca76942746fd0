"""A1 to A3."""

import pytest

from tests.support.model import GPU, job, node, pod, queue
from tests.support.plans import outline, owner, planned, reasons, runs, waits

NODE = node("n1", gpu=8, cpu=8)


def refusal(*parts):
    return next(iter(reasons(planned(NODE, *parts), "new").values()))


@pytest.mark.parametrize("closed", ["p", "a"])
def test_a1_a_closed_queue_or_ancestor_starts_nothing(closed):
    reason = refusal(
        queue("p", open=closed != "p"), queue("a", "p", open=closed != "a"), waits("new", "a", 1)
    )
    assert (reason.code, reason.message) == ("queue-closed", f"Queue {closed} is not open.")


def test_a_share_never_keeps_a_job_from_idle_room():
    assert outline(planned(NODE, owner("a", 0), owner("b", 8), waits("new", "a", 8))) == ["new start n1"]


def test_a2_a_parents_max_binds_its_children_together():
    state = [queue("p", max={"gpu": 4}), queue("a", "p"), queue("b", "p"), *runs("old", "b", 2, "n1")]
    assert refusal(state, waits("new", "a", 2)).code == "fits"
    reason = refusal(state, waits("new", "a", 3))
    assert reason.message == f"Queue p would book 5 {GPU}, above its max of 4 {GPU}; 2 {GPU} is in use."
    assert reason.figures == {"queue": "p", "resource": GPU, "after": 5, "limit": 4, "used": 2}


def test_a2_an_idle_guarantee_is_not_lent():
    queues = [queue("a"), owner("b", 3, guarantee={"gpu": 3})]
    assert refusal(queues, waits("new", "a", 5)).code == "fits"
    reason = refusal(queues, waits("new", "a", 6))
    assert (reason.code, reason.figures["idle"], reason.figures["queues"]) == ("guarantee-booked", 3, "b")


def test_a2_a_parents_guarantee_serves_any_of_its_children():
    queues = [owner("p", 8, guarantee={"gpu": 8}), queue("a", "p"), queue("b")]
    plan = planned(NODE, queues, waits("new", "a", 4), waits("outsider", "b", 1))
    assert outline(plan) == ["new start n1", "outsider wait"]


def test_a2_a_total_above_the_pool_is_no_obstacle_if_it_does_not_grow():
    queues = [owner(name, 6, guarantee={"gpu": 6}) for name in "ab"]
    assert refusal(queues, waits("new", "a", 6)).code == "fits"
    assert refusal(queues, waits("new", "a", 7)).code == "guarantee-booked"


def test_a2_a_max_that_is_passed_stops_only_its_own_resource():
    state = [queue("a", max={"gpu": 1}), *runs("old", "a", 2, "n1")]
    assert refusal(state, job("new", "a", {"cpu": 1}, pending=1)).code == "fits"


def test_a2_terminating_pods_count_against_no_queue():
    state = [queue("a", max={"gpu": 2}), pod("going", {"gpu": 2}, "n1", queue="a", phase="terminating")]
    assert refusal(state, waits("new", "a", 2)).code == "fits"


def test_a_minimum_above_a_max_is_rejected_and_a_surplus_is_not():
    state = [NODE, queue("a", max={"gpu": 2})]
    assert list(reasons(planned(state, waits("new", "a", 1, 3)), "new")) == ["larger-than-max"]
    assert outline(planned(state, waits("new", "a", 1, 3, minimum=2))) == ["new start n1 n1", "new wait"]


@pytest.mark.parametrize(("parent", "leaf", "stopped_at"), [(3, 3, None), (3, 2, "a"), (2, 3, "p")])
def test_a3_non_preemptible_pods_stay_within_deserved_at_every_level(parent, leaf, stopped_at):
    state = [owner("p", parent), owner("a", leaf, "p"), *runs("loose", "a", 4, "n1")]
    state += runs("fixed", "a", 1, "n1", preemptible=False)
    reason = refusal(state, job("new", "a", {"gpu": 2, "cpu": 8}, pending=1, preemptible=False))
    expected = ("non-preemptible-over-deserved", stopped_at) if stopped_at else ("fits", "a")
    assert (reason.code, reason.figures["queue"]) == expected


def test_a_job_in_no_queue_gets_no_decision_and_one_in_an_unknown_queue_is_told():
    assert outline(planned(NODE, queue("a"), pod("loose", {"gpu": 1}))) == []
    assert refusal(waits("new", "typo", 1)).message == "Job work/new names queue typo, which does not exist."
