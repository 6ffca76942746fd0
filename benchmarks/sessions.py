"""Times scheduling sessions, from the state in memory."""

import argparse
import gc
import statistics
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from benchmarks.synthetic import GPU, NOW, Synthetic, shape
from berth.core.model.cluster import Cluster
from berth.core.model.decisions import Plan
from berth.core.model.pods import Pod
from berth.core.model.queues import Queue
from berth.core.reclaim.planner import decide
from berth.manifests.load import load_cluster

CONTENDED = "contended-1523.json"


def timed(session: Callable[[], Plan], runs: int) -> tuple[float, str]:
    """The median time, and what the plan holds."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        plan = session()
        times.append(time.perf_counter() - start)
    verdicts = Counter(decision.verdict for decision in plan.decisions)
    verdicts["victims"] = sum(len(decision.evict) for decision in plan.decisions)
    verdicts["cut short"] = sum(
        r.code == "search-limit" for decision in plan.decisions for r in decision.reasons
    )
    return statistics.median(times), ", ".join(f"{count} {word}" for word, count in verdicts.items() if count)


def contended(data: Path | None) -> None:
    path = next(data.rglob(CONTENDED), None) if data else None
    if path is None:
        print(f"contended: not run, since no {CONTENDED} lies under --data")
        return
    records = list(load_cluster([str(path)]).cluster.records())
    clusters = [Cluster().updated(records) for _ in range(3)]
    seconds, outcome = timed(lambda: decide(clusters.pop(), NOW), 3)
    print(f"contended-1523: {seconds:.2f} s (target 2 s); {outcome}")


def synthetic(nodes: int) -> tuple[float, float]:
    """Each session includes taking the new jobs into the snapshot."""
    source = Synthetic(nodes)
    cluster = Cluster().updated(source.records())
    queues = decide(cluster, NOW).accounts.queues
    gc.freeze()
    print(f"{nodes} nodes, {len(cluster.of(Pod))} pods, {len(cluster.of(Queue))} queues")
    totals = {queue.name: queue for queue in queues}
    owner = min(
        (
            queue
            for queue in queues
            if queue.name in source.teams and queue.used.get(GPU, 0) + 16 <= queue.deserved[GPU]
        ),
        key=lambda queue: totals[totals[queue.parent].parent].used[GPU] + totals[queue.parent].used[GPU],
    )
    gang = list(source.job(owner.name, shape(16, 4), [""] * 4))
    one, outcome = timed(lambda: decide(cluster.updated(gang), NOW), 9)
    print(f"  one new gang: {one * 1000:.0f} ms (target 200 ms); {outcome}")
    backlog = list(source.backlog(2 * nodes))
    many, outcome = timed(lambda: decide(cluster.updated(backlog), NOW), 1)
    print(
        f"  {2 * nodes} waiting jobs: {many:.2f} s, {2 * nodes / many:.0f} a second (target 2000); {outcome}"
    )
    return one, many


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help=f"a folder with {CONTENDED} somewhere under it")
    contended(parser.parse_args().data)
    small, large = synthetic(500), synthetic(5_000)
    one, many = (big / little for little, big in zip(small, large, strict=True))
    print(
        f"ten times the size: {one:.1f} times the time for one gang, {many:.1f} for the backlog (target 12)"
    )


if __name__ == "__main__":
    main()
