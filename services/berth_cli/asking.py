"""Where an answer comes from: the core run on files or on a live cluster, or the services on the bus."""

import time
from argparse import Namespace
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from berth.bus.errors import NotFoundError
from berth.bus.messages import Answer, Basis
from berth.bus.settings import BusSettings
from berth.core.model.decisions import NO_MEMORY, Memory
from berth.core.model.policies import Problem
from berth.core.model.workloads import Workload
from berth.core.queues.tree import with_fairness
from berth.core.state.cluster import Cluster
from berth.manifests import kinds
from berth.manifests.load import Loaded, load_cluster, load_workloads
from berth_cli.output import Origin
from berth_cli.status import UsageError
from berth_cli.text import note

if TYPE_CHECKING:
    from berth.client import Client
    from berth.simulation.forecast import Outset

T = TypeVar("T")


def on_the_bus(args: Namespace) -> bool:
    return bool(args.nats_url and not args.file)


def namespace(args: Namespace) -> str:
    """For what names none. As with kubectl, a live cluster's context may set it."""
    if args.namespace or args.file or args.nats_url:
        return args.namespace or "default"
    from berth_cli import live

    return live.namespace(args)


def about_job(args: Namespace, question: Callable[[str], T]) -> tuple[str, T]:
    """JOB with its namespace, if one is given, and the answer about it.

    Two words are NAMESPACE/NAME, or failing that, kubectl's KIND/NAME.
    """
    job = args.job or ""
    first, *rest = job.split("/")
    if len(rest) == 1:
        try:
            return job, question(job)
        except (NotFoundError, LookupError):
            if not (kind := next((k for _, k in kinds.KINDS if k.lower() == first.lower()), None)):
                raise
        job = f"{kind}/{namespace(args)}/{rest[0]}"
    elif job and not rest:
        job = f"{namespace(args)}/{job}"
    return job, question(job)


def answer(
    args: Namespace, here: Callable[[Loaded], T], there: Callable[["Client"], Awaitable[Answer[T]]]
) -> tuple[T, Origin]:
    if on_the_bus(args):
        reply = ask(args, there)
        return reply.result, origin_of(reply)
    loaded = read_state(args)
    return here(loaded), origin_of(loaded)


def ask(args: Namespace, question: Callable[["Client"], Awaitable[T]]) -> T:
    import asyncio

    from berth.client import connect

    async def connected() -> T:
        async with connect(bus_settings(args), name="berth-cli", timeout=args.timeout) as client:
            return await question(client)

    return asyncio.run(connected())


def bus_settings(args: Namespace) -> BusSettings:
    try:
        return BusSettings.from_environment(args.nats_url)
    except ValueError as error:
        raise UsageError(str(error)) from None


def read_state(args: Namespace) -> Loaded:
    if not args.file:
        from berth_cli import live  # the Kubernetes client is slow to import

        return live.read(args)
    loaded = load_cluster(args.file, args.cluster or "")
    warn(loaded.warnings)
    return loaded


def read_workloads(paths: Sequence[str] | None, namespace: str | None) -> list[Workload]:
    warnings: list[str] = []
    workloads = load_workloads(paths, namespace or "default", warnings=warnings) if paths else []
    warn(warnings)
    return workloads


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note("warning", warning)


def origin_of(source: Loaded | Basis) -> Origin:
    if isinstance(source, Basis):
        return Origin(source.cluster, source.incomplete, revision=str(source.revision), age=source.age)
    unread = sorted(problem.message for problem in source.cluster.of(Problem).values())
    return Origin(source.cluster.name, tuple(unread), dict(sorted(source.skipped.items())))


class Moment(NamedTuple):
    cluster: Cluster
    now: float
    memory: Memory


def outset(loaded: Loaded, fairness: bool | None = None) -> "Outset":
    """What a forecast starts from."""
    from berth.simulation.forecast import Outset

    cluster = loaded.cluster if fairness is None else with_fairness(loaded.cluster, fairness)
    if saved := loaded.snapshot:
        return Outset(cluster, saved.time, saved.memory, saved.reservations, saved.past_runs)
    return Outset(cluster, time.time())


def moment(loaded: Loaded, fairness: bool | None) -> Moment:
    """What to decide on. A snapshot brings its own time, holds and reservations."""
    cluster, now, memory = loaded.cluster, time.time(), NO_MEMORY
    if saved := loaded.snapshot:
        from berth.core.capacity.reservations import with_reservations

        cluster, now, memory = (
            with_reservations(cluster, saved.reservations, saved.time),
            saved.time,
            saved.memory,
        )
    return Moment(cluster if fairness is None else with_fairness(cluster, fairness), now, memory)
