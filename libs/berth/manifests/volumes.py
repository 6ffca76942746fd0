"""Volumes and their claims, as far as they tie a pod to nodes."""

from msgspec import field
from msgspec.structs import replace

from berth.core.model.constraints import NodeTerm
from berth.core.model.policies import AttachmentLimits, StorageClass, Volume, VolumeClaim
from berth.core.model.selectors import Labels, Requirement
from berth.manifests.constraints import node_terms
from berth.manifests.decoding import Count, Schema
from berth.manifests.errors import at
from berth.manifests.objects import Manifest
from berth.manifests.podspec import ClaimSpec, NodeSelector

_TOPOLOGY = "topology.kubernetes.io/"
_OLD_TOPOLOGY = "failure-domain.beta.kubernetes.io/"
_DEFAULT_CLASS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)


class _Claim(Schema):
    spec: ClaimSpec = field(default_factory=ClaimSpec)


def read_claim(manifest: Manifest) -> list[VolumeClaim]:
    spec, meta = manifest.decode(_Claim).spec, manifest.meta
    return [VolumeClaim(meta.namespace, meta.name, spec.volume_name, "ReadWriteOncePod" in spec.access_modes)]


class _Affinity(Schema):
    required: NodeSelector | None = None


class _Csi(Schema):
    driver: str = ""


class _VolumeSpec(Schema):
    csi: _Csi = field(default_factory=_Csi)
    node_affinity: _Affinity = field(default_factory=_Affinity)


class _Volume(Schema):
    spec: _VolumeSpec = field(default_factory=_VolumeSpec)


def read_volume(manifest: Manifest) -> list[Volume]:
    spec, meta = manifest.decode(_Volume).spec, manifest.meta
    with at("spec.nodeAffinity.required"):
        terms = node_terms(spec.node_affinity.required)
    return [Volume(meta.name, _zoned(terms, meta.labels), spec.csi.driver)]


def _zoned(terms: tuple[NodeTerm, ...] | None, labels: Labels) -> tuple[NodeTerm, ...] | None:
    """Older volumes give their zones as labels. Those do not bar a node that is in no zone at all."""
    zones = {
        _TOPOLOGY + level: tuple(value.split("__"))
        for level in ("zone", "region")
        if (value := labels.get(_TOPOLOGY + level) or labels.get(_OLD_TOPOLOGY + level))
    }
    if not zones:
        return terms
    inside = tuple(Requirement(key, "In", values) for key, values in zones.items())
    nowhere = tuple(Requirement(_TOPOLOGY + level, "DoesNotExist") for level in ("zone", "region"))
    bases = [NodeTerm()] if terms is None else [term for term in terms if term.labels or term.fields]
    return tuple(replace(term, labels=term.labels + more) for term in bases for more in (inside, nowhere))


class _Allocatable(Schema):
    count: Count | None = None


class _Driver(Schema):
    name: str
    allocatable: _Allocatable = field(default_factory=_Allocatable)


class _CsiNodeSpec(Schema):
    drivers: tuple[_Driver, ...] = ()


class _CsiNode(Schema):
    spec: _CsiNodeSpec = field(default_factory=_CsiNodeSpec)


def read_csi_node(manifest: Manifest) -> list[AttachmentLimits]:
    drivers = manifest.decode(_CsiNode).spec.drivers
    limits = {d.name: d.allocatable.count for d in drivers if d.allocatable.count is not None}
    return [AttachmentLimits(manifest.meta.name, limits)] if limits else []


def read_storage_class(manifest: Manifest) -> list[StorageClass]:
    meta = manifest.meta
    return [StorageClass(meta.name, any(meta.annotations.get(key) == "true" for key in _DEFAULT_CLASS))]
