"""Most pods are like many others, so their parts are worked out once and shared."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from berth.manifests.errors import noting, warn

T = TypeVar("T")

_REMEMBERED = 20_000


class Shared(Generic[T]):
    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[T, tuple[str, ...]]] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """Equal keys must make equal values. The warnings that making one gave are given each time."""
        if (found := self._known.get(key)) is None:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            with noting() as warnings:
                found = self._known[key] = make(), tuple(warnings)
        for warning in found[1]:
            warn(warning)
        return found[0]
