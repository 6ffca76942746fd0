import asyncio
import threading

import pytest
from msgspec.structs import replace

from berth.bus import subjects
from berth.bus.tasks import cancel
from berth.client import AddedNodes, BadRequestError, NoRoomError, NotFoundError
from berth.core.model.selectors import selecting
from berth_estimator import service
from tests.support.stack import borrowed, node, pod, queue, until, workload

EMPTY = {"n1": node("n1", 8), "one": queue("one", 8)}


async def test_clusters_are_ranked_and_a_silent_one_is_unknown(local):
    await local.up(EMPTY, "small")
    await local.up({"n1": node("n1", 32)}, "large")
    await cancel([(await local.up(EMPTY, "frozen"))["estimator"]])
    async with local.bus.listening(subjects.subject("estimate", "frozen"), _ignore):
        found = await local.client.estimate([workload(4), workload(16, "wide")], timeout=2)
    assert [(e.workload, e.cluster, e.sets) for e in found.estimates] == [
        ("default/ask", "large", 8),
        ("default/ask", "small", 2),
        ("default/ask", "frozen", None),
        ("default/wide", "large", 2),
        ("default/wide", "small", 0),
        ("default/wide", "frozen", None),
    ]
    assert [basis.cluster for basis in found.bases] == ["large", "small"]
    with pytest.raises(BadRequestError, match="frozen, large, small"):
        await local.client.plan()


async def _ignore(_):
    pass


async def test_what_ifs_travel_with_the_question(local):
    spare = node("n2", 4) | {"metadata": {"name": "n2", "labels": {"pool": "spot"}}}
    await local.up(EMPTY | {"n2": spare})
    assert await local.sets(4, assumed=[workload(4, "earlier")]) == 2
    assert await local.sets(4, add_nodes=[AddedNodes("n1", 2)]) == 7
    assert await local.sets(4, remove_nodes=[selecting({"pool": "spot"})]) == 2
    assert await local.sets(4) == 3
    with pytest.raises(NotFoundError, match="n9"):
        await local.sets(4, add_nodes=[AddedNodes("n9", 1)])


async def test_a_queue_adds_what_it_could_reclaim(local):
    await local.up({name: content for name, content in borrowed().items() if name != "owner"})
    (estimate,) = (await local.client.estimate([workload(4)], queue="two")).estimates
    assert (estimate.sets, estimate.reclaimable_sets) == (0, 1)
    with pytest.raises(NotFoundError, match="nine"):
        await local.sets(4, queue="nine")


async def test_a_negative_amount_is_refused(local):
    await local.up(EMPTY)
    with pytest.raises(BadRequestError, match=r"workloads\[0\].components\[0\].sizing"):
        await local.sets(-1)


async def test_held_room_is_not_offered(local):
    await local.up(EMPTY | {"job": pod("job", "one", 6)})
    assert await local.sets(1) == 2


async def test_every_replica_counts_a_reservation_until_it_is_released(local):
    await local.up(EMPTY)
    await local.start("estimator")
    made = (await local.client.reserve(workload(2), 3)).result
    assert {await local.sets(2) for _ in range(20)} == {1}
    await local.client.release(made.id)
    assert {await local.sets(2) for _ in range(20)} == {4}
    with pytest.raises(NotFoundError):
        await local.client.release(made.id)


async def test_of_callers_racing_for_the_last_set_one_gets_it(local):
    await local.up(EMPTY)
    await local.start("estimator")
    outcomes = await asyncio.gather(
        *(local.client.reserve(workload(5)) for _ in range(12)), return_exceptions=True
    )
    assert sum(isinstance(outcome, NoRoomError) for outcome in outcomes) == 11
    assert len((await local.client.reservations()).result) == 1


async def test_a_repeated_reservation_takes_nothing_more(local):
    await local.up(EMPTY)
    first, second = [(await local.client.reserve(workload(4), id="mine")).result for _ in range(2)]
    assert (first, await local.sets(4)) == (second, 1)
    with pytest.raises(BadRequestError, match="mine"):
        await local.client.reserve(workload(3), id="mine")


async def test_a_reservation_keeps_others_out_and_passes_to_its_own_pods(local):
    await local.up(EMPTY)
    await local.client.reserve(workload(6))
    local.write(stranger=pod("stranger", "one", 4))
    assert [event.verdict for event in await local.history()] == ["wait"]
    local.write(ask=pod("ask", "one", 6))
    assert ("start", "default/ask") in [(event.verdict, event.job) for event in await local.history()]
    assert await local.sets(1) == 2
    assert (await local.client.estimate([workload(1)], queue="one")).estimates[0].sets == 2
    one = next(q for q in (await local.client.queues()).result.queues if q.name == "one")
    assert one.held["cpu"] == one.used["cpu"] == 6000
    local.write(ask=pod("ask", "one", 6, "n1"))
    await local.history()
    assert ((await local.client.reservations()).result, await local.sets(1)) == ([], 2)


async def test_a_slow_question_blocks_nothing_and_is_stopped_before_its_deadline(local, monkeypatch):
    estimates, searching, enough = service.estimates, threading.Event(), threading.Event()

    def slowly(cluster, question, now, memory, reservations, stop):
        while question.workloads[0].name == "slow" and not (enough.is_set() and stop()):
            searching.set()
        return estimates(cluster, question, now, memory, reservations, stop)

    monkeypatch.setattr(service, "estimates", slowly)
    await local.up(EMPTY)
    slow = asyncio.create_task(local.client.estimate([replace(workload(4), name="slow")], timeout=5))
    try:
        await until(lambda: asyncio.to_thread(searching.is_set))
        local.write(n2=node("n2", 8))
        assert await local.sets(4, fresh=True) == 4
        assert not slow.done()
    finally:
        enough.set()
    assert (await slow).estimates[0].sets == 2
