"""Most pods are like many others, so their parts are worked out once and shared."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar, TypeVarTuple

from berth.manifests.errors import noting, warn

T = TypeVar("T")
Given = TypeVarTuple("Given")


class Shared(Generic[T]):
    def __init__(self, size: int = 20_000) -> None:
        self._size = size
        self._known: dict[Hashable, tuple[T, tuple[str, ...]]] = {}

    def get(self, key: Hashable, make: Callable[[*Given], T], *given: *Given) -> T:
        """Equal keys must make equal values. The warnings that making one gave are given each time."""
        if (found := self._known.get(key)) is None:
            with noting() as warnings:
                found = self._keep(key, make(*given), tuple(warnings))
        for warning in found[1]:
            warn(warning)
        return found[0]

    def first(self, key: Hashable, value: T) -> T:
        """The value that first came with this key."""
        return (self._known.get(key) or self._keep(key, value, ()))[0]

    def _keep(self, key: Hashable, value: T, warnings: tuple[str, ...]) -> tuple[T, tuple[str, ...]]:
        if len(self._known) >= self._size:
            self._known.clear()
        self._known[key] = found = value, warnings
        return found
