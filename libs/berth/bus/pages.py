"""A cluster's records in deflated pages, so that neither end ever holds all of them as JSON."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from sys import intern
from typing import Any

from msgspec.structs import replace

from berth.bus import codec
from berth.core.model.cluster import AnyRecord
from berth.core.model.constraints import Constraints
from berth.core.model.pods import Group, Pod

_PAGE = 2000
_REMEMBERED = 4096


def paged(records: Sequence[AnyRecord]) -> list[bytes]:
    return [zlib.compress(codec.encode(records[i : i + _PAGE]), 1) for i in range(0, len(records), _PAGE)]


def unpaged(pages: Iterable[bytes], place: str) -> Iterator[AnyRecord]:
    for page in pages:
        yield from map(shared, codec.decode(codec.inflate(page, place), list[AnyRecord], place))


def shared(record: AnyRecord) -> AnyRecord:
    """An equal record that takes far less memory, since most of its parts are others' too."""
    if isinstance(record, Pod):
        return replace(
            record,
            namespace=intern(record.namespace),
            node=intern(record.node),
            requests=_mapping(*record.requests.items()),
            labels=_mapping(*record.labels.items()),
            constraints=_constraints(record.constraints),
            scheduler=intern(record.scheduler),
            priority_class=intern(record.priority_class),
            queue=intern(record.queue),
            job=intern(record.job),
            owner=intern(record.owner),
            role=intern(record.role),
        )
    if isinstance(record, Group):
        return replace(
            record,
            job=intern(record.job),
            queue=intern(record.queue),
            priority_class=intern(record.priority_class),
            labels=_mapping(*record.labels.items()),
            role_minimums=_mapping(*record.role_minimums.items()),
        )
    return record


@lru_cache(_REMEMBERED)
def _mapping(*items: tuple[str, Any]) -> dict[str, Any]:
    return {intern(key): intern(value) if isinstance(value, str) else value for key, value in items}


@lru_cache(_REMEMBERED)
def _constraints(first_seen: Constraints) -> Constraints:
    return first_seen
