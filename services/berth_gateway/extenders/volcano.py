"""Volcano's extender: jobs start in their turn, on their nodes, and at the cost of their claims' victims."""

from functools import partial

from aiohttp import web
from msgspec import Raw, Struct, field

from berth.bus import codec
from berth.core.model.guidance import Guidance
from berth.manifests.dialects.volcano import GROUP
from berth.manifests.values import timestamp
from berth.manifests.workloads.gangs import pod_group_id
from berth_gateway.extenders.adviser import Adviser
from berth_gateway.http import body, reply

_VOTES = {"go": 1, "abstain": 0, "wait": -1}
_UNRESOLVABLE = 3  # no eviction would open the node


class _Job(Struct, rename="pascal"):
    namespace: str
    name: str  # of its PodGroup
    creation_timestamp: str | None = None


class _Identified(Struct):
    uid: str = field(name="UID")


class _Task(_Identified, rename="pascal"):
    pod: Raw


class _Node(Struct, rename="pascal"):
    name: str


class _Enqueue(Struct):
    job: _Job


class _Predicate(Struct):
    task: _Task
    node: _Node


class _Eviction(Struct):
    evictor: _Task
    evictees: list[Raw] | None = None


def routes(adviser: Adviser) -> list[web.RouteDef]:
    verbs = {"enqueue": _enqueue, "predicate": _predicate, "reclaimable": _victims, "preemptable": _victims}
    return [web.post(f"/v1/volcano/{verb}", partial(call, adviser)) for verb, call in verbs.items()]


async def _enqueue(adviser: Adviser, request: web.Request) -> web.Response:
    job = (await body(request, _Enqueue)).job
    created = timestamp(job.creation_timestamp or "", "job.CreationTimestamp")
    go = await adviser.group(f"{pod_group_id(job.namespace, job.name)}#{GROUP}", created)
    return reply({"status": _VOTES[go.verdict]})


async def _predicate(adviser: Adviser, request: web.Request) -> web.Response:
    asked = await body(request, _Predicate)
    why = _objection(await adviser.recent(asked.task.uid, asked.task.pod), asked.node.name)
    return reply({"status": f"berth: {why}", "code": _UNRESOLVABLE} if why else {"status": "", "code": 0})


def _objection(guidance: Guidance, node: str) -> str:
    if guidance.verdict == "wait":
        return guidance.why
    if guidance.exact and node != guidance.node:
        return f"Its room is held on {guidance.node}."
    return guidance.closed.get(node, "")


async def _victims(adviser: Adviser, request: web.Request) -> web.Response:
    """It never abstains, which would leave the choice to plugins that know nothing of queues.

    Volcano goes on with the objects in the reply, so each is echoed byte for byte.
    """
    asked = await body(request, _Eviction)
    evictees = {codec.decode(bytes(raw), _Identified, "evictees").uid: raw for raw in asked.evictees or ()}
    likely = evictees.keys() & (await adviser.recent(asked.evictor.uid, asked.evictor.pod)).victims
    confirmed = await adviser.victims(asked.evictor.pod) if likely else ()
    return reply({"status": _VOTES["go"], "victims": [evictees[uid] for uid in evictees if uid in confirmed]})
