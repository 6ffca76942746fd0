from argparse import Namespace

from berth_cli import options
from berth_cli.asking import ask, origin_of, read_workloads
from berth_cli.output import emit
from berth_cli.status import YES, UsageError
from berth_cli.views.reservations import document, made

EXAMPLE = "berth reserve --nats nats://127.0.0.1:4222 -w job.yaml --sets 2 --ttl 10m"


def configure(parser: options.Parser) -> None:
    options.add_bus(parser)
    options.add_workload(parser)
    parser.flag("--sets", type=options.count, default=1, metavar="N", help="how many (default: 1)")
    parser.flag(
        "--ttl", type=options.duration, default=300.0, metavar="TIME", help="for how long (default: 5m)"
    )
    parser.flag("--id", default="", help="a name of your own; asking again with it reserves nothing more")
    parser.flag("--member", default="", metavar="NAME", help="reserve in this Karmada member cluster")
    options.add_output(parser)


def run(args: Namespace) -> int:
    workloads = read_workloads(args.workload, args.namespace)
    if len(workloads) != 1:
        raise UsageError(f"a reservation is for one workload, and --workload holds {len(workloads)}")
    reply = ask(
        args,
        lambda client: client.reserve(
            workloads[0], args.sets, ttl=args.ttl, id=args.id, member=args.member, cluster=args.cluster
        ),
    )
    emit(args.output, document(reply.result), made(reply.result), origin_of(reply))
    return YES
