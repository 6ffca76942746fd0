"""The queues and trees that all dialects' objects make together."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from berth.core.model.base import Record, Value
from berth.core.model.queues import Queue, Route, Tree
from berth.manifests.dialects import koordinator, kueue_cohorts, native
from berth.manifests.dialects.settings import FALLBACK_ORDER


def resolve(policies: Sequence[Value], optional: Iterable[str]) -> list[Record]:
    """A job that names one of the `optional` queues is in no queue while that does not exist."""
    queues: dict[str, list[Queue]] = defaultdict(list)
    trees: dict[str, list[Tree]] = defaultdict(list)
    for found in (*policies, *koordinator.resolve(policies), *kueue_cohorts.resolve(policies)):
        if isinstance(found, Queue):
            queues[found.name].append(found)
        elif isinstance(found, Tree):
            trees[found.name].append(found)
    disputed = {name: _dispute(same) for name, same in trees.items() if len({t.selector for t in same}) > 1}
    return [
        *(_agreed(same, disputed.get(same[0].tree, "")) for same in queues.values()),
        *(
            min(same, key=lambda tree: not tree.source.endswith(f"({native.GROUP})"))
            for same in trees.values()
        ),
        *(Route(f"absent/{name}", "", name, order=FALLBACK_ORDER) for name in optional if name not in queues),
    ]


def _agreed(same: Sequence[Queue], tree_fault: str) -> Queue:
    faults = [*(queue.fault for queue in same), _dispute(same) if same[1:] else "", tree_fault]
    return replace(same[0], fault="; ".join(filter(None, faults)))


def _dispute(same: Sequence[Queue] | Sequence[Tree]) -> str:
    sources = " and ".join(found.source for found in same)
    return f"{sources} each define the {type(same[0]).__name__.lower()} {same[0].name}"
