from argparse import Namespace
from collections.abc import Iterator, Sequence

from berth.core.model.reasons import Reason
from berth.core.queues.check import check
from berth_cli import options
from berth_cli.asking import answer
from berth_cli.output import emit
from berth_cli.status import NO, YES
from berth_cli.text import Line, notes, plural

EXAMPLE = "berth check -f cluster.yaml"


def configure(parser: options.Parser) -> None:
    options.add_state(parser)
    options.add_output(parser)


def run(args: Namespace) -> int:
    problems, origin = answer(
        args, lambda loaded: check(loaded.cluster), lambda client: client.check(cluster=args.cluster)
    )
    emit(args.output, {"valid": not problems, "problems": problems}, _show(problems), origin)
    return NO if problems else YES


def _show(problems: Sequence[Reason]) -> Iterator[Line]:
    yield (
        Line(f"{plural(len(problems), 'problem')} found.", "error")
        if problems
        else Line("No problems.", "good")
    )
    yield from notes(f"{problem.message} [{problem.code}]" for problem in problems)
