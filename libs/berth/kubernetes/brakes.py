"""The brakes. They are objects in the cluster, so they work while the bus and every service are down."""

from collections import defaultdict

import msgspec

from berth.core.model.pods import Pod
from berth.core.model.policies import PAUSE, RELEASE
from berth.kubernetes.api import Api
from berth.kubernetes.pods import LivePod
from berth.manifests import kinds, pods
from berth.manifests.dialects.native import GROUP, VERSION
from berth.manifests.errors import InputError

_BRAKES = f"/apis/{GROUP}/{VERSION}/brakes"


async def apply(api: Api, name: str) -> None:
    brake = {"apiVersion": f"{GROUP}/{VERSION}", "kind": "Brake", "metadata": {"name": name}}
    await api.call("POST", _BRAKES, brake, unless=[409])


async def remove(api: Api) -> list[str]:
    """Returns those that were on."""
    return [name for name in (PAUSE, RELEASE) if await api.call("DELETE", f"{_BRAKES}/{name}", unless=[404])]


async def any_on(api: Api) -> bool:
    return any([await api.call("GET", f"{_BRAKES}/{name}", unless=[404]) for name in (PAUSE, RELEASE)])


async def gated_gangs(api: Api) -> list[list[Pod]]:
    """The pods behind berth's gate, by job, the oldest job first."""
    found = []
    async for page in api.pages("/api/v1/pods", fieldSelector="spec.nodeName="):
        found += [_read(item) for item in page.items if msgspec.json.decode(item, type=LivePod).gated]
    gangs = defaultdict(list)
    for pod in sorted(found, key=lambda pod: (pod.created or 0, pod.key)):
        gangs[pod.job_id].append(pod)
    return list(gangs.values())


def _read(item: msgspec.Raw) -> Pod:
    """A pod that berth cannot read is still freed, on its own."""
    manifest = kinds.manifest(kinds.POD, "v1", item)
    try:
        return next(fact for fact in pods.read(manifest) if isinstance(fact, Pod))
    except InputError:
        return Pod(manifest.meta.namespace, manifest.meta.name, {}, uid=manifest.meta.uid)
