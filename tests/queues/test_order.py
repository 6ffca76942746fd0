"""Whose turn it is."""

from tests.support.model import NOW, node, queue
from tests.support.plans import outline, owner, planned, runs, waits


def order(*parts, gpus=16):
    return [line.split()[0] for line in outline(planned(node("n1", gpu=gpus), *parts)) if "start" in line]


def test_within_a_queue_priority_comes_first_and_then_age():
    jobs = [waits("a-undated", "a", 1), waits("b-young", "a", 1, created=NOW - 5)]
    jobs += [waits("c-old", "a", 1, created=NOW - 50), waits("d-urgent", "a", 1, priority=1, created=NOW)]
    assert order(queue("a"), *jobs) == ["d-urgent", "c-old", "b-young", "a-undated"]


def test_the_queue_least_far_into_its_share_goes_next_after_every_start():
    jobs = [waits("x", "a", 1, 6, minimum=1), waits("y", "b", 1, 6, minimum=1, priority=9)]
    assert "".join(order(owner("a", 4), owner("b", 2), *jobs, gpus=6)) == "xyxxyx"


def test_queues_are_compared_from_the_root_down():
    """Leaf a has used nothing, but its parent is further into its share than c."""
    queues = [queue("p"), queue("a", "p"), queue("b", "p"), queue("c")]
    running = [runs("big", "b", 6, "n1"), runs("small", "c", 1, "n1")]
    assert order(queues, *running, waits("x", "a", 1), waits("y", "c", 1)) == ["y", "x"]


def test_a_gang_below_its_minimum_comes_before_everyone():
    hurt = runs("hurt", "b", 1, "n1", pending=1, minimum=2)
    assert order(queue("a"), queue("b"), hurt, waits("new", "a", 1, priority=9)) == ["hurt", "new"]


def test_a_job_that_cannot_start_does_not_block_the_next():
    jobs = [runs("old", "a", 1, "n1"), waits("large", "a", 2, created=NOW - 60), waits("small", "a", 1)]
    assert order(queue("a"), *jobs, gpus=2) == ["small"]
