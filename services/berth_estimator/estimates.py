"""An estimate question put to one snapshot. It needs no bus."""

from collections.abc import Callable, Sequence

from berth.bus.messages import EstimateQuestion
from berth.core.model.cluster import Cluster
from berth.core.model.decisions import NO_MEMORY, Memory
from berth.core.model.estimates import Estimate, Reservation
from berth.core.packing.estimate import estimate_all
from berth.core.packing.reservations import with_assumed, with_reservations
from berth.core.packing.whatif import with_nodes_like, without_nodes
from berth.core.reclaim.headroom import estimate_for_queue
from berth.core.reclaim.holds import with_holds


def estimates(
    cluster: Cluster,
    question: EstimateQuestion,
    now: float,
    memory: Memory = NO_MEMORY,
    reservations: Sequence[Reservation] = (),
    stop: Callable[[], bool] | None = None,
) -> list[list[Estimate]]:
    """For each workload, an estimate for the nodes and each member cluster. A wrong name: `LookupError`."""
    cluster = _imagined(cluster, question)
    held = cluster if question.queue else with_holds(cluster, memory)  # for a queue, the planner applies them
    cluster = with_assumed(with_reservations(held, reservations, now, until_bound=True), question.assumed)
    placement = question.placement
    return [
        [estimate_for_queue(cluster, workload, question.queue, now, memory, placement=placement, stop=stop)]
        if question.queue
        else estimate_all(cluster, workload, placement=placement, stop=stop)
        for workload in question.workloads
    ]


def _imagined(cluster: Cluster, question: EstimateQuestion) -> Cluster:
    for selector in question.remove_nodes:
        cluster = without_nodes(cluster, selector)
    for added in question.add_nodes:
        cluster = with_nodes_like(cluster, added.like, added.count)
    return cluster
