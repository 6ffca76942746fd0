from argparse import Namespace

from berth.core.reclaim.planner import decide

from berth.core.model.decisions import Plan
from berth_cli import options
from berth_cli.output import Origin, accounts_document, emit
from berth_cli.state import load_state, with_fairness
from berth_cli.status import verdicts_status
from berth_cli.views import decisions

EXAMPLE = """\
berth plan -f cluster.yaml
berth plan -f cluster.yaml --add new-job.yaml"""


def configure(parser: options.Parser) -> None:
    options.add_state(parser)
    options.add_fairness(parser)
    options.add_output(parser)


def run(args: Namespace) -> int:
    plan, origin = _plan(args)
    emit(args.output, _document(plan), decisions.show(plan), origin)
    return verdicts_status(decision.verdict for decision in plan.decisions)


def _plan(args: Namespace) -> tuple[Plan, Origin]:
    cluster, memory, now, origin = with_fairness(load_state(args), args.fairness)
    return decide(cluster, now, memory), origin


def _document(plan: Plan) -> dict[str, object]:
    return {"decisions": plan.decisions, **accounts_document(plan.accounts)}
