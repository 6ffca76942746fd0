import time
from argparse import ArgumentTypeError, Namespace
from collections import defaultdict
from collections.abc import Sequence

from berth.core.packing.estimate import estimate_all
from berth.core.packing.reservations import with_assumed
from berth.core.packing.whatif import with_nodes_like, without_nodes

from berth.bus.messages import AddedNodes
from berth.core.model.cluster import Cluster
from berth.core.model.decisions import NO_MEMORY
from berth.core.model.estimates import Estimate
from berth.core.model.workloads import Workload
from berth_cli import options
from berth_cli.asking import ask, origin_of, read_state, read_workloads
from berth_cli.output import emit
from berth_cli.selectors import selector
from berth_cli.status import NO, NO_ANSWER, YES, looking_up
from berth_cli.views.estimates import show

EXAMPLE = """\
berth estimate -f cluster.yaml --workload job.yaml --placement
berth estimate -f cluster.yaml --workload job.yaml --add-nodes gpu-1=4
berth estimate --nats nats://127.0.0.1:4222 -w job.yaml --queue vision"""

_MOST_NODES = 100_000


def configure(parser: options.Parser) -> None:
    options.add_state(parser)
    options.add_workload(parser)
    parser.flag("--placement", action="store_true", help="also show which pods go on which nodes")
    parser.flag("--queue", metavar="NAME", help="apply this queue's limits, and count what it could reclaim")
    parser.flag("--assume", action="append", metavar="PATH", help="first place one set of each of these")
    parser.flag(
        "--add-nodes", action="append", type=_added, metavar="NODE=N", help="add N empty nodes like NODE"
    )
    parser.flag(
        "--remove-nodes", action="append", type=selector, metavar="SELECTOR", help="leave out these nodes"
    )
    options.add_output(parser)


def run(args: Namespace) -> int:
    options.read_stdin_once(args.file, args.workload, args.assume)
    workloads, assumed = (read_workloads(paths, args.namespace) for paths in (args.workload, args.assume))
    estimates: Sequence[Estimate]
    if args.file:
        loaded = read_state(args)
        estimates, origins = _estimate(loaded.cluster, workloads, assumed, args), [origin_of(loaded)]
    else:
        reply = ask(
            args,
            lambda client: client.estimate(
                workloads,
                clusters=[args.cluster] if args.cluster else [],
                placement=bool(args.placement),
                queue=args.queue or "",
                assumed=assumed,
                add_nodes=args.add_nodes or (),
                remove_nodes=args.remove_nodes or (),
                fresh=True,
            ),
        )
        estimates, origins = reply.estimates, list(map(origin_of, reply.bases))
    emit(args.output, {"estimates": estimates}, show(estimates), *origins)
    return _status(estimates)


def _added(text: str) -> AddedNodes:
    node, equals, number = text.partition("=")
    count = options.count(number) if equals else 1
    if count > _MOST_NODES:
        raise ArgumentTypeError(f"at most {_MOST_NODES:,} nodes can be added")
    return AddedNodes(options.name(node), count)


def _estimate(
    cluster: Cluster, workloads: Sequence[Workload], assumed: Sequence[Workload], args: Namespace
) -> list[Estimate]:
    with looking_up():
        for removed in args.remove_nodes or ():
            cluster = without_nodes(cluster, removed)
        for added in args.add_nodes or ():
            cluster = with_nodes_like(cluster, added.like, added.count)
        cluster = with_assumed(cluster, assumed)
        if not args.queue:
            return [e for w in workloads for e in estimate_all(cluster, w, placement=args.placement)]
        from berth.core.reclaim.headroom import estimate_for_queue

        now = time.time()
        return [
            estimate_for_queue(cluster, w, args.queue, now, NO_MEMORY, placement=args.placement)
            for w in workloads
        ]


def _status(estimates: Sequence[Estimate]) -> int:
    """Yes when every workload fits somewhere. Unknown is not a no."""
    answers: dict[str, list[int | None]] = defaultdict(list)
    for estimate in estimates:
        answers[estimate.workload].append(estimate.sets)
    statuses = (YES if any(sets) else NO_ANSWER if None in sets else NO for sets in answers.values())
    return max(statuses, default=NO)
