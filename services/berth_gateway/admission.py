"""Kubernetes' admission webhooks: the gate on new pods, and the refusal of invalid Queues. Both fail open."""

from typing import Any, Literal, TypeVar

import msgspec
from aiohttp import web

from berth.bus.errors import BerthError
from berth.bus.messages import CheckQuestion, GateQuestion
from berth.bus.tasks import Complaints
from berth.core.enforcement.gating import Gating
from berth.core.model.pods import GATE, Pod
from berth.core.model.queues import Queue
from berth.core.model.reasons import Reason
from berth.manifests import kinds
from berth.manifests.catalog import facts_of, state
from berth.manifests.dialects.native import GROUP
from berth.manifests.errors import InputError
from berth.manifests.objects import Kind
from berth_gateway.http import body, reply
from berth_gateway.link import Link

T = TypeVar("T")
Patch = list[dict[str, object]]

_PATIENCE = 1.0  # seconds; the API server waits for 2 or more
_QUEUE_LABEL = "berth.dev/queue"
_MAY_FOLLOW = ("missing-parent", "missing-tree")  # objects are applied in any order


class _Request(msgspec.Struct, rename="camel"):
    uid: str
    operation: str
    object: dict[str, Any]
    old_object: dict[str, Any] | None = None
    namespace: str = ""


class _Review(msgspec.Struct):
    request: _Request


class _Status(msgspec.Struct):
    code: int
    message: str


class _Response(msgspec.Struct, rename="camel", omit_defaults=True):
    uid: str
    allowed: bool
    status: _Status | None = None
    warnings: list[str] = []
    patch: bytes = b""
    patch_type: Literal["JSONPatch"] | None = None


def routes(link: Link) -> list[web.RouteDef]:
    complaints = Complaints("admitting pods ungated")

    async def pods(http: web.Request) -> web.Response:
        request = (await body(http, _Review)).request
        try:
            patch = await _gate(link, request) if request.operation == "CREATE" else []
            complaints.clear()
        except InputError as error:
            return _reviewed(
                _Response(request.uid, True, warnings=[f"berth does not gate this pod: {error}"])
            )
        except BerthError as error:
            complaints.add(error)
            patch = []
        if not patch:
            return _reviewed(_Response(request.uid, True))
        return _reviewed(
            _Response(request.uid, True, patch=msgspec.json.encode(patch), patch_type="JSONPatch")
        )

    async def queues(http: web.Request) -> web.Response:
        request = (await body(http, _Review)).request
        refusal, warnings = await _judge(link, request)
        status = _Status(422, refusal) if refusal else None
        return _reviewed(_Response(request.uid, not refusal, status, warnings))

    # A managed cluster's API server shows no credentials, but calls whatever path it is given.
    return [
        web.post(f"/v1/admission/{name}{ending}", handler)
        for name, handler in (("pods", pods), ("queues", queues))
        for ending in ("", "/{token}")
    ]


async def _gate(link: Link, request: _Request) -> Patch:
    pod = _record(kinds.POD, request, Pod)
    gating = await link.ask(GateQuestion(pod, timeout=_PATIENCE), Gating)
    patch: Patch = []
    if gating.gate and GATE not in pod.gates:
        gates = [{"name": name} for name in (*pod.gates, GATE)]
        patch.append({"op": "add", "path": "/spec/schedulingGates", "value": gates})
    if gating.gate and gating.label:
        patch.append(
            {"op": "add", "path": "/metadata/labels", "value": {**pod.labels, _QUEUE_LABEL: gating.label}}
        )
    return patch


async def _judge(link: Link, request: _Request) -> tuple[str, list[str]]:
    """Why the Queue is refused, if it is; and warnings."""
    if request.old_object and request.old_object.get("spec") == request.object.get("spec"):
        return "", []  # even an invalid Queue must be able to lose a finalizer
    try:
        queue = _record(kinds.KINDS[GROUP, "Queue"], request, Queue)
        faults = await link.ask(CheckQuestion(queue, timeout=_PATIENCE), list[Reason])
    except InputError as error:
        return str(error), []
    except BerthError as error:
        return "", [f"berth could not check this Queue: {error}"]
    fatal = [f for f in faults if f.figures.get("queue") == queue.name and f.code not in _MAY_FOLLOW]
    return " ".join(f.message for f in fatal), [f.message for f in faults if f not in fatal]


def _record(kind: Kind, request: _Request, wanted: type[T]) -> T:
    raw = msgspec.json.encode(request.object)
    manifest = kinds.manifest(kind, kind.versions[0], raw, namespace=request.namespace)
    return next(fact for fact in facts_of(manifest, state) if isinstance(fact, wanted))


def _reviewed(response: _Response) -> web.Response:
    return reply({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
