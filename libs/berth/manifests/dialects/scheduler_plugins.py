"""The ElasticQuota and PodGroup of scheduler-plugins."""

from msgspec import field

from berth.core.model.base import Record
from berth.core.model.quantities import CPU, MEMORY, Resources
from berth.core.model.queues import Route
from berth.manifests.decoding import Quantities, Schema
from berth.manifests.dialects import pod_groups
from berth.manifests.dialects.settings import OWN_NAMESPACE_ORDER, foreign_queue
from berth.manifests.objects import Kind, Manifest
from berth.manifests.values import resources

GROUP = "scheduling.x-k8s.io"


class _Spec(Schema):
    min: Quantities = {}
    max: Quantities = {}


class _ElasticQuota(Schema):
    spec: _Spec = field(default_factory=_Spec)


def min_and_max(manifest: Manifest) -> tuple[Resources, Resources]:
    spec = manifest.decode(_ElasticQuota).spec
    return resources(spec.min, "spec.min"), resources(spec.max, "spec.max")


def _read_quota(manifest: Manifest) -> list[Record]:
    """A namespace has one quota, whatever its name, so the queue is named after the namespace."""
    namespace, (least, most) = manifest.meta.namespace, min_and_max(manifest)
    lost = {"the cap on all quotas together at the sum of their min": True}
    queue = foreign_queue(manifest, namespace, lost, deserved=least, max=most and {CPU: 0, MEMORY: 0} | most)
    return [queue, Route(f"{GROUP}/{manifest.id}", namespace, "", (namespace,), order=OWN_NAMESPACE_ORDER)]


KINDS = (
    Kind(GROUP, "ElasticQuota", "elasticquotas", ("v1alpha1",), _read_quota),
    Kind(GROUP, "PodGroup", "podgroups", ("v1alpha1",), pod_groups.read),
)
