"""kube-scheduler's extender: keeps pods out of room that is held for others, and draws each to its own."""

from functools import partial

from aiohttp import web
from msgspec import Raw, Struct, field

from berth.bus import codec
from berth.bus.errors import BadRequestError
from berth_gateway.extenders.adviser import Adviser
from berth_gateway.http import body, reply

_OWN, _UNHELD, _SHARED = 10, 1, 0


class _Identity(Struct):
    name: str = ""
    uid: str = ""


class _Object(Struct):
    metadata: _Identity


class _NodeList(Struct):
    items: list[Raw] | None = None


class _Arguments(Struct, rename="pascal"):
    """It has `node_names` if the extender is configured as `nodeCacheCapable`, and else `nodes`."""

    pod: Raw
    nodes: _NodeList | None = None
    node_names: list[str] | None = None

    def names(self) -> list[str]:
        if self.node_names is not None:
            return self.node_names
        if self.nodes is None:
            raise BadRequestError("the request has neither NodeNames nor Nodes")
        return [codec.decode(bytes(n), _Object, "Nodes.items").metadata.name for n in self.nodes.items or ()]


class _Victim(Struct):
    """A whole pod, or its UID alone."""

    uid: str = field(default="", name="UID")
    metadata: _Identity = field(default_factory=_Identity)


class _Victims(Struct):
    pods: list[_Victim] | None = field(default=None, name="Pods")
    violations: int = field(default=0, name="NumPDBViolations")


class _Preemption(Struct, rename="pascal"):
    pod: Raw
    node_name_to_victims: dict[str, _Victims] | None = None
    node_name_to_meta_victims: dict[str, _Victims] | None = None


def routes(adviser: Adviser) -> list[web.RouteDef]:
    verbs = {"filter": _filter, "prioritize": _prioritize, "preempt": _preempt}
    return [web.post(f"/v1/kube-scheduler/{verb}", partial(call, adviser)) for verb, call in verbs.items()]


async def _filter(adviser: Adviser, request: web.Request) -> web.Response:
    """A closed node is unresolvable: whoever was preempted there would leave in vain."""
    arguments = await body(request, _Arguments)
    names, closed = arguments.names(), (await adviser.pod(arguments.pod)).closed
    passed: dict[str, object] = {"NodeNames": [name for name in names if name not in closed]}
    if arguments.nodes and arguments.node_names is None:
        nodes = zip(names, arguments.nodes.items or (), strict=True)
        passed = {"Nodes": {"items": [node for name, node in nodes if name not in closed]}}
    failed = {name: f"berth: {closed[name]}" for name in names if name in closed}
    return reply({**passed, "FailedAndUnresolvableNodes": failed})


async def _prioritize(adviser: Adviser, request: web.Request) -> web.Response:
    arguments = await body(request, _Arguments)
    names, guidance = arguments.names(), await adviser.pod(arguments.pod)
    scores = dict.fromkeys((*guidance.closed, *guidance.shared), _SHARED) | {guidance.node: _OWN}
    return reply([{"Host": name, "Score": scores.get(name, _UNHELD)} for name in names])


async def _preempt(adviser: Adviser, request: web.Request) -> web.Response:
    """kube-scheduler picks its candidates without the extender's filter, so that is applied again."""
    arguments = await body(request, _Preemption)
    candidates = arguments.node_name_to_meta_victims or arguments.node_name_to_victims or {}
    closed = (await adviser.pod(arguments.pod)).closed
    kept = {
        node: {
            "Pods": [{"UID": pod.uid or pod.metadata.uid} for pod in victims.pods or ()],
            "NumPDBViolations": victims.violations,
        }
        for node, victims in candidates.items()
        if node not in closed
    }
    return reply({"NodeNameToMetaVictims": kept})
