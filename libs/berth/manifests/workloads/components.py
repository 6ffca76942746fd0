"""ComponentSet: a plain list of components, for a workload that has no manifest yet."""

from msgspec import field
from msgspec.structs import replace

from berth.core.model.quantities import is_extended
from berth.core.model.selectors import Labels
from berth.manifests.decoding import Count, Quantities, Strict, Text
from berth.manifests.dialects.native import OwnMeta
from berth.manifests.errors import FieldError
from berth.manifests.objects import Manifest
from berth.manifests.podspec import PodTemplate, TolerationSpec
from berth.manifests.values import resources
from berth.manifests.workloads.reading import Part, Reading, containing, part, rigid


class _Component(Strict):
    name: Text
    replicas: Count = 1
    requests: Quantities = {}
    limits: Quantities = {}
    node_selector: Labels = {}
    tolerations: tuple[TolerationSpec, ...] = ()
    priority_class_name: str = ""
    template: PodTemplate = field(default_factory=PodTemplate)


class _Spec(Strict):
    components: tuple[_Component, ...] = ()


class _ComponentSet(_Spec):
    api_version: str = ""
    kind: str = ""
    metadata: OwnMeta | None = None
    spec: _Spec | None = None


def read(manifest: Manifest) -> Reading:
    found = manifest.decode(_ComponentSet)
    if found.spec and found.components:
        raise FieldError("components", "write them either here or under spec")
    path = "spec.components" if found.spec else "components"
    parts = tuple(_part(each, f"{path}[{i}]") for i, each in enumerate((found.spec or found).components))
    return Reading(parts, (rigid(manifest.id, parts),))


def _part(written: _Component, path: str) -> Part:
    pod = written.template.spec
    if pod.containers and (written.requests or written.limits):
        raise FieldError(path, "give either requests and limits, or containers in the template")
    pod = replace(
        pod,
        node_selector=pod.node_selector | written.node_selector,
        tolerations=(*pod.tolerations, *written.tolerations),
        priority_class_name=written.priority_class_name or pod.priority_class_name,
    )
    template = replace(written.template, spec=pod)
    pods = part(
        written.name,
        written.replicas,
        template if pod.containers else containing(template, "main"),
        f"{path}.template",
    )
    requests = resources(written.requests, f"{path}.requests")
    devices = {resource: amount for resource, amount in requests.items() if is_extended(resource)}
    return pods.with_resources("main", requests, devices | resources(written.limits, f"{path}.limits"))
