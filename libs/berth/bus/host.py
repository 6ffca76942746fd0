"""The life of a service process: logs, traces, the connection, its clusters, and a clean stop."""

import asyncio
import contextvars
import ctypes
import gc
import logging
import platform
import signal
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import partial
from typing import Any, TypeVar

from berth import telemetry
from berth.bus import gauges, subjects
from berth.bus.connection import Bus
from berth.bus.errors import NotFoundError, UnavailableError
from berth.bus.logs import start_logging
from berth.bus.replica import Replica
from berth.bus.settings import Address, BusSettings, ServiceSettings
from berth.bus.streams import cluster_names
from berth.bus.tasks import cancel, persist, race

log = logging.getLogger(__name__)

T = TypeVar("T")
Work = Coroutine[Any, Any, object]

_M_ARENA_MAX = -8
_CALLERS = ThreadPoolExecutor(8, "question")


async def compute(work: Callable[[], T]) -> T:
    """Runs a caller's question in a thread, apart from those that keep the state and the sessions going."""
    try:
        return await asyncio.get_running_loop().run_in_executor(
            _CALLERS, contextvars.copy_context().run, work
        )
    except LookupError as error:
        if isinstance(error, KeyError | IndexError):
            raise
        raise NotFoundError(str(error)) from None


def _tune_memory() -> None:
    gc.freeze()  # or every full collection would walk all that has been imported
    gc.set_threshold(10_000, 2, 2)
    if platform.libc_ver()[0] == "glibc":  # which would keep each thread's freed arrays for that thread alone
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


async def run_service(
    name: str,
    settings: BusSettings,
    work: Callable[[Bus], Work],
    probes: Address | None = None,
    unready: Callable[[], str] = str,
) -> None:
    """Does the work until SIGTERM or SIGINT. For the probes, `unready` says what the work still lacks."""
    start_logging(name)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    _tune_memory()
    bus = Bus(settings)

    async def connected() -> None:
        async with aclosing(bus):
            await bus.connect(f"berth-{name}", patient=True)
            await race(work(bus), bus.closed.wait())
        raise UnavailableError("NATS closed the connection for good: check the credentials and permissions")

    jobs: list[Work] = [stop.wait(), connected()]
    if probes:
        from berth.bus.probes import serve_probes  # aiohttp is slow to import

        jobs.append(serve_probes(probes, lambda: unready() if bus.connected else "not connected to NATS"))
    async with telemetry.exporting(f"berth-{name}", always_trace=True):
        await race(*jobs)
    log.info("stopped")


async def run_for_clusters(
    name: str, settings: ServiceSettings, serve: Callable[[Bus, Replica], Work]
) -> None:
    """Keeps a replica of each cluster that is named, or else of each that appears, and serves it."""
    for cluster in settings.clusters:
        subjects.cluster_token(cluster)
    tasks: dict[str, asyncio.Task[None]] = {}
    replicas: dict[str, Replica] = {}

    async def follow(bus: Bus, cluster: str) -> None:
        replica = replicas[cluster] = Replica(bus, cluster, settings.stale_after)
        with gauges.showing(replica):
            await race(replica.follow(), serve(bus, replica))

    async def discover(bus: Bus) -> None:
        for cluster in {*(settings.clusters or await cluster_names(bus))} - tasks.keys():
            tasks[cluster] = asyncio.create_task(persist(f"cluster {cluster}", partial(follow, bus, cluster)))

    async def work(bus: Bus) -> None:
        log.info("ready to serve %s", ", ".join(settings.clusters) or "every cluster on the bus")
        try:
            await persist("looking for clusters", partial(discover, bus), pause=0.5)
        finally:
            await cancel(tasks.values())

    def unready() -> str:
        waiting = [c for c in settings.clusters if c not in replicas or not replicas[c].loaded]
        return f"the state of cluster {waiting[0]} has not arrived" if waiting else ""

    await run_service(name, settings.bus, work, settings.probes, unready)
