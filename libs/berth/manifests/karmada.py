"""Karmada's Cluster: a member cluster known by its resource model and summary."""

from itertools import pairwise
from typing import NamedTuple

from msgspec import field

from berth.core.model.nodes import Grade, MemberCluster
from berth.core.model.quantities import CPU, LARGEST, MEMORY, Resources, format_quantity, total
from berth.manifests.decoding import Count, Quantities, Schema, Text
from berth.manifests.errors import FieldError
from berth.manifests.objects import Condition, Kind, Manifest
from berth.manifests.values import amounts, quantity

_MODELS = "spec.resourceModels"
_SUMMARY = "status.resourceSummary"
_DEFAULT_MINIMUMS = {
    grade: {CPU: cores * 1000, MEMORY: gibibytes << 30}
    for grade, (cores, gibibytes) in enumerate(
        [(0, 0), (1, 4), (2, 16), (4, 32), (8, 64), (16, 128), (32, 256), (64, 512), (128, 1024)]
    )
}


class _Range(Schema):
    name: Text
    min: str = "0"
    max: str = "0"


class _Model(Schema):
    grade: Count = 0
    ranges: tuple[_Range, ...] = ()


class _Modeling(Schema):
    grade: Count = 0
    count: Count = 0


class _Summary(Schema):
    allocatable: Quantities = {}
    allocated: Quantities = {}
    allocating: Quantities = {}
    allocatable_modelings: tuple[_Modeling, ...] = ()


class _Spec(Schema):
    resource_models: tuple[_Model, ...] = ()


class _Status(Schema):
    resource_summary: _Summary | None = None
    conditions: tuple[Condition, ...] = ()


class _Cluster(Schema):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


class _Bounds(NamedTuple):
    grade: int
    path: str
    low: Resources
    high: Resources


def read(manifest: Manifest) -> list[MemberCluster]:
    found = manifest.decode(_Cluster)
    minimums = _minimums(found.spec.resource_models) or _DEFAULT_MINIMUMS
    ready = all(c.status.lower() == "true" for c in found.status.conditions if c.type == "Ready")
    if (summary := found.status.resource_summary) is None:
        return [MemberCluster(manifest.meta.name, ready=ready)]
    grades = _grades(minimums, summary.allocatable_modelings)
    return [MemberCluster(manifest.meta.name, _available(summary), grades, ready)]


def _available(summary: _Summary) -> Resources:
    allocated = amounts(summary.allocated, f"{_SUMMARY}.allocated")
    taken = total([allocated, amounts(summary.allocating, f"{_SUMMARY}.allocating")])
    allocatable = amounts(summary.allocatable, f"{_SUMMARY}.allocatable")
    return {resource: max(0, amount - taken.get(resource, 0)) for resource, amount in allocatable.items()}


def _grades(minimums: dict[int, Resources], modelings: tuple[_Modeling, ...]) -> tuple[Grade, ...]:
    counts: dict[int, int] = {}
    for i, modeling in enumerate(modelings):
        path = f"{_SUMMARY}.allocatableModelings[{i}].grade"
        if modeling.grade not in minimums:
            known = ", ".join(map(str, minimums))
            raise FieldError(path, f"no resource model has grade {modeling.grade}; the grades are {known}")
        if modeling.grade in counts:
            raise FieldError(path, f"grade {modeling.grade} is counted twice")
        counts[modeling.grade] = modeling.count
    return tuple(Grade(grade, minimums[grade], counts[grade]) for grade in sorted(counts))


def _minimums(models: tuple[_Model, ...]) -> dict[int, Resources]:
    """By grade, after Karmada's own normalisation and validation."""
    grades = sorted(
        (_bounds(model, f"{_MODELS}[{i}]") for i, model in enumerate(models)), key=lambda b: b.grade
    )
    if grades:
        grades[0] = grades[0]._replace(low=dict.fromkeys(grades[0].low, 0))
        grades[-1] = grades[-1]._replace(high=dict.fromkeys(grades[-1].high, LARGEST))
    for below, above in pairwise(grades):
        _check_step(below, above)
    for bounds in grades:
        for i, (resource, low) in enumerate(bounds.low.items()):
            if bounds.high[resource] <= low:
                cause = f"grade {bounds.grade}: max must be above min, {format_quantity(resource, low)}"
                raise FieldError(f"{bounds.path}.ranges[{i}].max", cause)
    return {bounds.grade: bounds.low for bounds in grades}


def _bounds(model: _Model, path: str) -> _Bounds:
    bounds = _Bounds(model.grade, path, {}, {})
    for i, each in enumerate(model.ranges):
        if each.name in bounds.low:
            raise FieldError(f"{path}.ranges[{i}].name", f"{each.name} has two ranges")
        bounds.low[each.name] = quantity(each.name, each.min, f"{path}.ranges[{i}].min")
        bounds.high[each.name] = quantity(each.name, each.max, f"{path}.ranges[{i}].max")
    return bounds


def _check_step(below: _Bounds, above: _Bounds) -> None:
    if below.grade == above.grade:
        raise FieldError(f"{above.path}.grade", f"two models have grade {above.grade}")
    if list(below.low) != list(above.low):
        cause = f"grade {above.grade} must name the resources of grade {below.grade}, in the same order"
        raise FieldError(f"{above.path}.ranges", f"{cause}: {', '.join(below.low) or 'none'}")
    for i, (resource, high) in enumerate(below.high.items()):
        if above.low[resource] != high:
            cause = f"grade {above.grade} must begin where grade {below.grade} ends"
            raise FieldError(
                f"{above.path}.ranges[{i}].min", f"{cause}, at {format_quantity(resource, high)} {resource}"
            )


KINDS = (Kind("cluster.karmada.io", "Cluster", "clusters", ("v1alpha1",), read, namespaced=False, blocks=()),)
