from argparse import Namespace

from berth_cli import options
from berth_cli.asking import ask, origin_of
from berth_cli.output import emit
from berth_cli.status import YES
from berth_cli.views.reservations import document, ended

EXAMPLE = "berth unreserve nightly --nats nats://127.0.0.1:4222"


def configure(parser: options.Parser) -> None:
    parser.add_argument("id", metavar="ID", help="as `berth reserve` or `berth reservations` shows it")
    options.add_bus(parser)
    options.add_output(parser)


def run(args: Namespace) -> int:
    reply = ask(args, lambda client: client.release(args.id, cluster=args.cluster))
    emit(args.output, document(reply.result), ended(reply.result), origin_of(reply))
    return YES
