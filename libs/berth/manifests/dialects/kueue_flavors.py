"""Kueue's flavors as trees. A queue has one tree, so the flavors that share a ClusterQueue share a tree."""

from collections.abc import Mapping, Sequence

from berth.core.model.queues import Tree
from berth.core.model.selectors import Requirement, Selector
from berth.manifests.dialects.kueue import GROUP, Flavor, Holder

_ANY_NODE = ""  # stands for every flavor that has no node labels


def trees_of(holders: Sequence[Holder], flavors: Mapping[str, Flavor]) -> dict[str, Tree]:
    """The tree of each flavor that has one. The others belong to the default tree."""
    pools: dict[str, frozenset[str]] = {}
    alike: dict[frozenset[tuple[str, str]], set[str]] = {}
    for flavor in flavors.values():
        alike.setdefault(frozenset(flavor.node_labels.items()), set()).add(flavor.name)
    used = {allowance.flavor for holder in holders for allowance in holder.allowances}
    ties = [{_ANY_NODE, *alike.pop(frozenset(), ()), *(used - flavors.keys())}]
    ties += [names & used for names in alike.values()]
    ties += [{a.flavor for a in holder.allowances} for holder in holders if not holder.is_cohort]
    for tie in ties:
        pool = frozenset(tie).union(*(pools.get(name, ()) for name in tie))
        pools |= dict.fromkeys(pool, pool)
    found: dict[str, Tree] = {}
    for pool in set(pools.values()):
        if _ANY_NODE not in pool and (nodes := _selector([flavors[name] for name in pool])):
            names = sorted(pool)
            name = names[0] if len(names) == 1 else f"{names[0][:100]}-to-{names[-1][:100]}"
            source = f"ResourceFlavor {', '.join(names)} ({GROUP})"
            found |= dict.fromkeys(
                pool, Tree(f"{name}-flavor" if name == "default" else name, nodes, source=source)
            )
    return found


def _selector(flavors: Sequence[Flavor]) -> Selector:
    """The narrowest selector that matches the nodes of them all."""
    keys = set.intersection(*(set(flavor.node_labels) for flavor in flavors))
    return tuple(
        Requirement(k, "In", tuple(sorted({f.node_labels[k] for f in flavors}))) for k in sorted(keys)
    )
