"""Puts into words why the nodes do not take a request."""

from collections.abc import Sequence

import numpy as np

from berth.core.explain.amounts import amount
from berth.core.model.phrases import plural, some
from berth.core.model.quantities import PODS, approximate, describe, is_extended, scarcest
from berth.core.placement.device_shortage import device_shortage
from berth.core.placement.filters import obstacles
from berth.core.placement.neighbours import DEVICES_TAKEN
from berth.core.placement.node_sets import permitted
from berth.core.placement.requests import PodSet
from berth.core.placement.scopes import CLOSED
from berth.core.scheduler.screening import NoRoom
from berth.core.state.node_table import Ints, Mask

_Figures = dict[str, int | str]


def shortage(found: NoRoom) -> tuple[str, _Figures]:
    """A clause and its figures, about the pods that are furthest from fitting, and about their devices."""
    text, figures = _room(found)
    for pod_set in found.request.pod_sets if found.cluster.devices else ():
        if _lacks_devices(found, pod_set):
            barred = obstacles(found.cluster, pod_set.pod)
            if devices := device_shortage(found.cluster, pod_set.pod, pod_set.scope.nodes, barred):
                return f"{text}; {devices[0]}", devices[1] | figures
    return text, figures


def _lacks_devices(found: NoRoom, pod_set: PodSet) -> bool:
    if pod_set.devices and DEVICES_TAKEN in (found.repulsions or ()):
        return True
    counted, resources = found.cluster.devices.matcher.serving, found.cluster.node_table.resources
    slots = pod_set.allowed * pod_set.count
    for row, wanted in pod_set.needs:
        slots = np.minimum(slots, found.free[row] // wanted) if resources[row] in counted else slots
    return int(slots.clip(0).sum()) < pod_set.count


def _room(found: NoRoom) -> tuple[str, _Figures]:
    request, pods = found.request, plural(len(found.request.pods), "pod")
    pod_set = max(request.pod_sets, key=lambda pod_set: pod_set.missing(found.free))
    needed, slots = pod_set.count, pod_set.slots(found.free)
    fit = min(needed, pod_set.most(slots))
    figures: _Figures = {"needed": needed, "fit": fit, "nodes": int(pod_set.allowed.sum())}
    if text := _nowhere(found, pod_set):
        return text, figures
    if pod_set.fixed and not slots.any():
        return _beside(found, pod_set), figures
    if not pod_set.allowed.any():
        return f"no node is open to it{_ruled_out(found, pod_set)}", figures
    if not slots.any():
        text, more = _lacking(found, pod_set)
        return text + _ruled_out(found, pod_set), figures | more
    if fit < needed and pod_set.tree and slots.sum() >= needed:
        text, more = _slices(found, pod_set, slots)
        return text, figures | more
    if fit < needed:
        apart = ", which must keep apart" if slots.sum() >= needed else ""
        alike = f"{plural(needed, 'pod')} of {describe(pod_set.pod.requests)}{apart}"
        alike += _runs_out(found, pod_set)
        return (
            f"there is room for {fit} of its {alike}{_ruled_out(found, pod_set)}",
            figures,
        )
    if found.repulsions is not None:
        phrases = {"pod affinity" for s in request.pod_sets if s.pod.constraints.affinity}
        phrases |= {"topology spread" for s in request.pod_sets if s.pod.constraints.spread}
        if phrases := phrases.union(found.repulsions):
            return f"the nodes with room are ruled out by {', '.join(sorted(phrases))}", figures
    levels = [(request.job.within, request.pod_sets)] * bool(request.job.within) + [*request.groups]
    for level, pod_sets in levels:
        nodes = permitted(found.cluster.node_table, request)
        pods = plural(sum(pod_set.count for pod_set in pod_sets), "pod")
        where = ", ".join(sorted(request.domains)) if request.domains else f"any one {_label(level)}"
        text, more = _best_domain(found, level, pod_sets, nodes)
        if more or not levels[1:]:
            return f"its {pods} do not fit within {where}{text}", figures | more | {"within": level}
    return f"its {pods} fit one kind at a time, but not all together", figures


def _nowhere(found: NoRoom, pod_set: PodSet) -> str:
    if not found.tree_nodes.nodes.any():
        return f"tree {found.tree_nodes.tree.name} has no nodes"
    if not pod_set.scope.nodes.any():
        return "its queue may use no node"
    table, asked = found.cluster.node_table, sorted(found.request.job.levels(found.request.pods))
    missing = table.undefined(level for level in asked if not table.level(level)[1])
    return f"it asks for {missing[0]}" if missing else ""


def _label(level: str) -> str:
    return level.rpartition(",")[2]


def _beside(found: NoRoom, pod_set: PodSet) -> str:
    fixed = pod_set.fixed[0]
    if fixed.domain is None:
        return f"the pods that it must share a {_label(fixed.level)} with are in several"
    domain = found.cluster.node_table.level(fixed.level)[1][fixed.domain]
    return f"it must join other pods in {domain}, which has no room for {describe(pod_set.pod.requests)}"


def _slices(found: NoRoom, pod_set: PodSet, slots: Ints) -> tuple[str, _Figures]:
    """About the last level at which whole slices leave too little."""
    assert pod_set.tree
    capacities = pod_set.capacities(slots)
    depth = max((d for d, room in enumerate(capacities) if room.sum() < pod_set.count), default=0)
    (level, size), tree = pod_set.slices[depth], pod_set.tree
    sizes = [1 if d == depth else n for d, (_, n) in enumerate(pod_set.slices)]
    left = tree.capacities(slots, sizes)[depth] % size
    codes, names = found.cluster.node_table.level(level)
    whole, wanted = int(capacities[depth].sum()) // size, pod_set.count // size
    text = f"{plural(size, 'pod')} of {describe(pod_set.pod.requests)} must share a {_label(level)}"
    if wanted > 1:
        text = f"each {text}, and there is room for {whole} of its {wanted} such slices"
    figures: _Figures = {"within": level, "slice": size}
    if not left.any():
        return text, figures
    best, room = names[codes[tree.first[depth][left.argmax()]]], int(left.max())
    text += f"; the best {'further ' * bool(whole)}one is {best}, which lacks room for {size - room}"
    return text, figures | {"domain": best, "missing": size - room}


def _best_domain(found: NoRoom, level: str, pod_sets: Sequence[PodSet], nodes: Mask) -> tuple[str, _Figures]:
    """The one that lacks room for the fewest pods, each kind on its own."""
    codes, names = found.cluster.node_table.level(level)
    slots = {pod_set: pod_set.slots(found.free) * nodes for pod_set in pod_sets}
    rooms = [np.bincount(codes + 1, own, len(names) + 1)[1:].clip(max=s.count) for s, own in slots.items()]
    if not (room := np.sum(rooms, axis=0)).any():
        return "", {}
    inside = codes == room.argmax()
    short = {s: n for s, own in slots.items() if (n := s.count - s.most(own * inside)) > 0}
    lacks = " and ".join(f"{plural(n, 'pod')} of {describe(s.pod.requests)}" for s, n in short.items())
    best = names[room.argmax()]
    text = f"lacks room for {lacks}" if lacks else "holds one kind of them at a time, but not all together"
    return f"; the best is {best}, which {text}", {"domain": best, "missing": sum(short.values())}


def _lacking(found: NoRoom, pod_set: PodSet) -> tuple[str, _Figures]:
    """Of several resources, extended ones come first, and then the one that falls furthest short."""
    table, nodes = found.cluster.node_table, np.flatnonzero(pod_set.allowed)
    short = []
    for row, wanted in pod_set.needs:
        node = int(nodes[found.free[row, nodes].argmax()])
        if (most := max(0, int(found.free[row, node]))) < wanted:
            short.append((table.resources[row], wanted, most, table.nodes[node].name))
    if not short:
        return f"no node has {describe(pod_set.pod.requests)} free together", {}
    (r, wanted, most, name), *rest = sorted(short, key=lambda s: (not is_extended(s[0]), s[2] / s[1]))
    text = f"no node has {amount(r, wanted)} free (the most is {approximate(r, most)}, on {name})"
    text = "no node has a pod slot free" if r == PODS else text
    text += "".join(f", nor {'a pod slot' if other == PODS else amount(other, n)}" for other, n, *_ in rest)
    return text, {"resource": r, "request": wanted, "most": most, "node": name}


def _runs_out(found: NoRoom, pod_set: PodSet) -> str:
    """Names the resource that alone leaves room for too few of the pods, if there are several to blame."""
    resources, free = found.cluster.node_table.resources, found.free[:, pod_set.allowed].clip(0)
    rooms = {resources[row]: int((free[row] // n).clip(max=pod_set.count).sum()) for row, n in pod_set.needs}
    short = sorted((r for r in rooms if rooms[r] < pod_set.count), key=rooms.__getitem__)
    return f", for lack of {scarcest(short)}" if short and len(rooms.keys() - {PODS}) > 1 else ""


def _ruled_out(found: NoRoom, pod_set: PodSet) -> str:
    barred, closed = pod_set.scope.nodes & ~pod_set.allowed, found.tree_nodes.nodes & ~pod_set.scope.nodes
    if pod_set.flavor:
        closed &= found.cluster.node_table.in_flavor(pod_set.flavor)
    if not (barred.any() or closed.any()):
        return ""
    counts = {why: int((mask & barred).sum()) for why, mask in obstacles(found.cluster, pod_set.pod).items()}
    counts[CLOSED] = int(closed.sum())
    causes = [f"{plural(count, 'node')}: {why}" for why, count in counts.items() if count]
    return f"; it may not use {some(causes)}"
