from argparse import Namespace
from itertools import chain

from berth.core.model.forecasts import Forecasts
from berth.manifests.load import load_records
from berth.simulation.forecast import chosen, forecast_on
from berth_cli import options, whatif
from berth_cli.asking import about_job, ask, on_the_bus, origin_of, outset, read_state, warn
from berth_cli.output import Origin, emit
from berth_cli.status import NO, YES, UsageError, looking_up
from berth_cli.views.differences import displacements
from berth_cli.views.forecasts import show

EXAMPLE = """\
berth forecast --context prod -n vision
berth forecast vision/train -f cluster.yaml
berth forecast -f cluster.yaml --drain rack=r7 --add-nodes gpu-1=2
berth forecast --nats nats://127.0.0.1:4222 --workload new-job.yaml"""


def configure(parser: options.Parser) -> None:
    parser.add_argument(
        "job", nargs="?", type=options.name, metavar="JOB", help="[KIND/][NAMESPACE/]NAME (default: all)"
    )
    options.add_state(parser)
    parser.flag("--workload", action="append", metavar="PATH", help="jobs to try, as if submitted now")
    whatif.add_flags(parser)
    options.add_namespace(parser, "only its jobs; and of a JOB that names none")
    options.add_output(parser)


def run(args: Namespace) -> int:
    options.read_stdin_once(args.file, args.workload)
    if args.job and args.workload:
        raise UsageError("give either JOB or --workload")
    job, made, origin = _there(args) if on_the_bus(args) else _here(args)
    if args.workload and not made.forecasts:
        raise UsageError(f"--workload {', '.join(args.workload)}: it adds no job that would wait for a start")
    everyone = job or args.workload or not args.namespace
    prefix = "" if everyone else f"{args.namespace}/"
    shown, before = ([f for f in part if f.job.startswith(prefix)] for part in (made.forecasts, made.before))
    document, lines = {"time": made.time, "forecasts": shown}, show(made.time, shown, job)
    if whatif.asked(args):
        displaced = [d for d in made.displaced if d.job.startswith(prefix)]
        document |= {"before": before, "displaced": displaced}
        lines = chain(show(made.time, shown, job, before), displacements(displaced))
    emit(args.output, document, lines, origin)
    return NO if any(f.start is None for f in shown) else YES


def _here(args: Namespace) -> tuple[str, Forecasts, Origin]:
    loaded = changed = read_state(args)
    if args.workload:
        changed = loaded.with_files(args.workload)
        warn(warning for warning in changed.warnings if warning not in loaded.warnings)
    with looking_up():
        before = loaded.cluster if args.workload else None
        job, only = about_job(args, lambda job: chosen(changed.cluster, job, before))
        return job, forecast_on(outset(changed), whatif.change(args), only), origin_of(changed)


def _there(args: Namespace) -> tuple[str, Forecasts, Origin]:
    warnings: list[str] = []
    added = load_records(args.workload, warnings) if args.workload else []
    warn(warnings)
    if args.workload and not added:
        return "", Forecasts(0, ()), Origin("")
    change = whatif.asked(args)
    job, reply = about_job(
        args, lambda job: ask(args, lambda c: c.forecast(job, add=added, cluster=args.cluster, **change))
    )
    return job, reply.result, origin_of(reply)
