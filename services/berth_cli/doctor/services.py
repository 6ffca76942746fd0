"""The bus, and each cluster's services, tried with questions that any client may ask."""

import asyncio
import time
from collections.abc import Awaitable

from berth import telemetry
from berth.bus.connection import Bus, NobodyListensError, open_bus
from berth.bus.messages import Answer, Basis
from berth.client import BerthError, BusSettings, Client, NotFoundError, StaleError, UnavailableError
from berth.core.model.phrases import some
from berth.core.model.workloads import Workload
from berth_cli.doctor import Finding, store

_RECENT = 15  # seconds: three of the queue service's writes
_NO_JOB = "Job/-/-"  # A real forecast would cost seconds.


async def examine(bus: BusSettings, cluster: str | None, patience: float) -> list[Finding]:
    try:
        async with telemetry.exporting("berth-cli"), open_bus(bus, "berth-cli", patient=False) as connection:
            client = Client(connection, patience)
            names = [cluster] if cluster else await client.clusters()
            if not names:
                return [
                    Finding(
                        "bus", "failed", "NATS answers, but no cluster is on it.", "Start `berth serve sync`."
                    )
                ]
            found = await asyncio.gather(*(_cluster(connection, client, name, patience) for name in names))
    except UnavailableError as error:
        remedy = (
            "Check that nats-server runs with JetStream and has room in its store, "
            "and the address and BERTH_NATS_* credentials."
        )
        return [Finding("bus", "failed", str(error), remedy)]
    return [Finding("bus", "ok", "NATS answers."), *(finding for findings in found for finding in findings)]


async def _cluster(bus: Bus, client: Client, name: str, patience: float) -> list[Finding]:
    """A full store stops the services, and so is the only finding."""
    findings = await _services(client, name, patience)
    room = await store.examine(bus, name, probe=any(finding.status != "ok" for finding in findings))
    return [room] if room.status == "failed" else [room, *findings]


async def _services(client: Client, name: str, patience: float) -> list[Finding]:
    estimator, queues, arbiter, forecaster = await asyncio.gather(
        _tried(_estimate(client, name)),
        _tried(client.queues(cluster=name)),
        _tried(client.reservations(cluster=name)),
        _tried(client.forecast(_NO_JOB, cluster=name)),
    )
    replies = {"estimator": estimator, "queues": queues, "arbiter": arbiter}
    findings = [_state(name, list(replies.values())), *(_service(name, *item) for item in replies.items())]
    findings.append(_forecaster(name, forecaster))
    if isinstance(queues, Answer):
        if faults := [problem.message for problem in queues.result.problems if problem.code != "unreadable"]:
            findings.append(
                Finding(f"{name}: queue tree", "failed", faults[0], "`berth check` lists every fault.")
            )
        findings.append(await _usage(client, name, patience))
        if all(isinstance(reply, Basis) for reply in replies.values()):
            findings.append(_sessions(name, await _tried(client.wait_ready(cluster=name))))
    return findings


async def _tried(question: Awaitable[Basis]) -> Basis | BerthError:
    try:
        return await question
    except BerthError as error:
        return error


async def _estimate(client: Client, name: str) -> Basis:
    reply = await client.estimate([Workload("default", "doctor", ())], clusters=[name], fresh=True)
    if reply.bases:
        return reply.bases[0]
    cause = reply.estimates[0].reasons[0].message
    raise (StaleError if "is stale" in cause else UnavailableError)(cause)


def _service(cluster: str, service: str, reply: Basis | BerthError) -> Finding:
    if isinstance(reply, Basis | StaleError):
        return Finding(f"{cluster}: {service}", "ok", "It answers.")
    remedy = f"Start `berth serve {service}` for this cluster, or read its log."
    return Finding(f"{cluster}: {service}", "failed", str(reply), remedy)


def _forecaster(cluster: str, reply: Basis | BerthError) -> Finding:
    """It is optional, and no decision waits for it."""
    check = f"{cluster}: forecaster"
    if isinstance(reply, Basis | NotFoundError | StaleError):
        return Finding(check, "ok", "It answers.")
    if isinstance(reply, NobodyListensError):
        return Finding(check, "skipped", "None runs, so there are no forecasts.")
    remedy = "Check that this user has the NATS permissions in docs/bus.md, or read the forecaster's log."
    return Finding(check, "warning", str(reply), remedy)


def _state(cluster: str, replies: list[Basis | BerthError]) -> Finding:
    check = f"{cluster}: state"
    if bases := [reply for reply in replies if isinstance(reply, Basis)]:
        basis = max(bases, key=lambda basis: basis.age)
        if basis.incomplete:
            remedy = "Let sync's service account list and watch what is named, or correct the object."
            return Finding(check, "failed", f"Sync cannot read: {some([*basis.incomplete])}", remedy)
        return Finding(check, "ok", f"Sync vouched for revision {basis.revision} {basis.age:.1f} s ago.")
    if stale := next((reply for reply in replies if isinstance(reply, StaleError)), None):
        remedy = "Start `berth serve sync` for this cluster, or read its log. Nothing is decided meanwhile."
        return Finding(check, "failed", str(stale), remedy)
    return Finding(check, "skipped", "No service can say how old it is.")


def _sessions(cluster: str, reply: Basis | BerthError) -> Finding:
    if isinstance(reply, Basis):
        return Finding(f"{cluster}: sessions", "ok", "The decisions on the current state are published.")
    return Finding(f"{cluster}: sessions", "failed", str(reply), "Read the arbiter's log.")


async def _usage(client: Client, cluster: str, patience: float) -> Finding:
    """Waits for a record, since a queue service that has only just started has stored none."""
    check, deadline = f"{cluster}: usage history", time.monotonic() + patience
    try:
        while not (await client.usage(_RECENT, cluster=cluster)).recorded:
            if time.monotonic() > deadline:
                remedy = "Read the queue service's log: it may lack the NATS permissions in docs/bus.md."
                return Finding(check, "warning", f"Nothing was recorded in the last {_RECENT} s.", remedy)
            await asyncio.sleep(0.5)
    except BerthError as error:
        return Finding(check, "skipped", f"It cannot be read: {error}")
    return Finding(check, "ok", "It is being recorded.")
