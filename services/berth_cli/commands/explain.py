from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from berth.bus.errors import BerthError, NotFoundError
from berth.bus.messages import Eviction
from berth.core.explain.jobs import explain
from berth.core.model.explanations import Explanation
from berth.core.model.forecasts import Forecast
from berth.simulation.forecast import forecast
from berth_cli import options
from berth_cli.asking import about_job, ask, moment, on_the_bus, origin_of, outset, read_state
from berth_cli.output import Origin, emit, spelt
from berth_cli.status import looking_up, verdicts_status
from berth_cli.text import note
from berth_cli.views.explanations import show

if TYPE_CHECKING:
    from berth.client import Client

EXAMPLE = """\
berth explain train -n vision --context prod
berth explain vision/train -f cluster.yaml
berth explain sweep -n speech --nats nats://127.0.0.1:4222"""


class _Story(NamedTuple):
    explanation: Explanation | None  # None for a job that only its evictions remember
    evictions: list[Eviction]
    origins: list[Origin]
    forecasts: Sequence[Forecast] = ()  # one, if it waits


def configure(parser: options.Parser) -> None:
    parser.add_argument("job", type=options.name, metavar="JOB", help="[KIND/][NAMESPACE/]NAME")
    options.add_state(parser)
    options.add_namespace(parser, "of a JOB that names none (default: the context's, or default)")
    options.add_fairness(parser)
    options.add_output(parser)


def run(args: Namespace) -> int:
    job, story = _there(args) if on_the_bus(args) else _here(args)
    why, evictions, origins, forecasts = story
    when = next(iter(forecasts), None)
    document: dict[str, object] = {"job": job}
    if why:
        document = {**msgspec.to_builtins(why), "levels": [spelt(level) for level in why.levels]}
    emit(
        args.output,
        {**document, "evictions": evictions, "forecast": when},
        show(job, why, evictions, when),
        *origins,
    )
    return verdicts_status(decision.verdict for decision in (why.decisions if why else ()))


def _here(args: Namespace) -> tuple[str, _Story]:
    loaded = read_state(args)
    cluster, now, memory = moment(loaded, args.fairness)
    with looking_up():
        job, why = about_job(args, lambda job: explain(cluster, job, now, memory))
    ahead = forecast(outset(loaded, args.fairness), {f"{why.kind}/{why.job}"} if _waits(why) else ())
    return job, _Story(why, [], [origin_of(loaded)], ahead.forecasts)


def _there(args: Namespace) -> tuple[str, _Story]:
    return about_job(args, lambda job: ask(args, partial(_story, args, job)))


async def _story(args: Namespace, job: str, client: "Client") -> _Story:
    try:
        reply = await client.explain(job, fairness=args.fairness, cluster=args.cluster)
    except NotFoundError:
        name = "/".join(job.split("/")[-2:])
        if evictions := await client.evictions(name, cluster=args.cluster):
            return _Story(None, evictions, [])
        raise
    evictions = await client.evictions(reply.result.job, cluster=reply.cluster)
    why, story = reply.result, _Story(reply.result, evictions, [origin_of(reply)])
    if _waits(why) and args.fairness is None:
        try:
            ahead = await client.forecast(f"{why.kind}/{why.job}", cluster=reply.cluster)
            return story._replace(forecasts=ahead.result.forecasts)
        except BerthError as error:
            note("note", f"no forecast: {error}")
    return story


def _waits(why: Explanation) -> bool:
    return bool(why.queue) and any(decision.verdict in ("wait", "claim") for decision in why.decisions)
