from argparse import Namespace

from berth.core.queues.accounts import account
from berth.core.reclaim.screening import screen

from berth.core.model.decisions import Accounts
from berth_cli import options
from berth_cli.output import Origin, accounts_document, emit
from berth_cli.state import load_state, with_fairness
from berth_cli.status import YES
from berth_cli.views.queues import show

EXAMPLE = """\
berth queues -f cluster.yaml
berth queues --nats nats://127.0.0.1:4222 --fairness off -o json"""


def configure(parser: options.Parser) -> None:
    options.add_state(parser)
    options.add_fairness(parser)
    options.add_output(parser)


def run(args: Namespace) -> int:
    accounts, origin = _accounts(args)
    emit(args.output, accounts_document(accounts), show(accounts), origin)
    return YES


def _accounts(args: Namespace) -> tuple[Accounts, Origin]:
    cluster, memory, _, origin = with_fairness(load_state(args), args.fairness)
    return account(cluster, screen(cluster, memory), memory), origin
