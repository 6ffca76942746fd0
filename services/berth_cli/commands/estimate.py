from argparse import Namespace
from collections import defaultdict
from collections.abc import Sequence

from berth.core.packing.estimate import estimate_all
from berth.manifests.load import load_workloads

from berth.core.model.estimates import Estimate
from berth.core.model.workloads import Workload
from berth_cli import options
from berth_cli.output import Origin, emit
from berth_cli.state import load_state
from berth_cli.status import NO, NO_ANSWER, YES
from berth_cli.views.estimates import show

EXAMPLE = """\
berth estimate -f cluster.yaml --workload job.yaml --placement
berth estimate -f cluster.yaml --workload job.yaml --add-nodes gpu-1=4
berth estimate --nats nats://127.0.0.1:4222 --workload job.yaml --queue vision"""


def configure(parser: options.Parser) -> None:
    options.add_state(parser)
    options.add_workload(parser)
    parser.flag("--placement", action="store_true", help="also show which pods go on which nodes")
    options.add_output(parser)


def run(args: Namespace) -> int:
    options.read_stdin_once(args.file, args.workload)
    workloads = load_workloads(args.workload, args.namespace or "default")
    estimates, origin = _estimate_here(args, workloads)
    emit(args.output, {"estimates": estimates}, show(estimates), origin)
    return _status(estimates)


def _estimate_here(args: Namespace, workloads: Sequence[Workload]) -> tuple[list[Estimate], Origin]:
    cluster, _, _, origin = load_state(args)
    return [e for w in workloads for e in estimate_all(cluster, w, placement=args.placement)], origin


def _status(estimates: Sequence[Estimate]) -> int:
    """Yes when every workload fits somewhere. Unknown is not a no."""
    answers: dict[str, list[int | None]] = defaultdict(list)
    for estimate in estimates:
        answers[estimate.workload].append(estimate.sets)
    return max(
        (YES if any(sets) else NO_ANSWER if None in sets else NO for sets in answers.values()), default=NO
    )
