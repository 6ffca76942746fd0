"""Mappings that are never changed: an edit makes a new one, at a cost that does not grow with its size."""

from collections.abc import Iterator, Mapping, ValuesView
from itertools import chain, compress
from operator import not_
from typing import Any, Generic, TypeVar

V = TypeVar("V")

_SMALL = 2048  # a dictionary up to this size is quicker to copy than to read through a layer


def edited(old: Mapping[str, V], edits: Mapping[str, V | None]) -> Mapping[str, V]:
    """An edit of None removes its key."""
    if not edits:
        return old
    base, recent = (old.base, {**old.recent, **edits}) if isinstance(old, _Layered) else (old, edits)
    if len(base) > _SMALL and len(recent) < len(base) // 16:
        return _Layered(base, recent)
    new = dict(base)
    for key, value in recent.items():
        if value is None:
            new.pop(key, None)
        else:
            new[key] = value
    return new


class _Layered(Mapping[str, V]):
    """A large dictionary, shared with earlier snapshots, under the edits since."""

    __slots__ = ("base", "recent")

    def __init__(self, base: Mapping[str, V], recent: Mapping[str, V | None]) -> None:
        self.base, self.recent = base, recent

    def get(self, key: str, default: Any = None) -> Any:
        found = self.recent[key] if key in self.recent else self.base.get(key)
        return default if found is None else found

    def __getitem__(self, key: str) -> V:
        if (found := self.recent[key] if key in self.recent else self.base[key]) is None:
            raise KeyError(key)
        return found

    def __len__(self) -> int:
        return len(self.base) + sum((v is not None) - (k in self.base) for k, v in self.recent.items())

    def __iter__(self) -> Iterator[str]:
        return chain(
            compress(self.base, self.unedited()), (k for k, v in self.recent.items() if v is not None)
        )

    def values(self) -> ValuesView[V]:
        return _Values(self)

    def unedited(self) -> Iterator[bool]:
        return map(not_, map(self.recent.__contains__, self.base))


class _Values(ValuesView[V], Generic[V]):
    _mapping: _Layered[V]

    def __iter__(self) -> Iterator[V]:
        table = self._mapping
        newer = (value for value in table.recent.values() if value is not None)
        return chain(compress(table.base.values(), table.unedited()), newer)
