"""Lists a cluster's objects into a catalog: one kind for sync to watch from, or all for a single answer."""

import asyncio
from collections.abc import Callable, Container

from berth.kubernetes.api import Api, RefusedError
from berth.manifests.catalog import Catalog
from berth.manifests.kinds import WATCHED
from berth.manifests.load import Loaded, load_catalog
from berth.manifests.objects import Kind

Progress = Callable[[Kind, int], None]
"""Told after each page how many objects of the kind have been read."""

_TRIES = 5


def paths(kind: Kind, served: Container[str]) -> list[str]:
    """Where the server may list the kind, the preferred version first."""
    versions = (f"{kind.group}/{version}".lstrip("/") for version in kind.versions)
    return [f"/{'apis' if kind.group else 'api'}/{v}/{kind.plural}" for v in versions if v in served]


async def list_kind(
    api: Api, catalog: Catalog, kind: Kind, served: Container[str], progress: Progress
) -> tuple[str, str] | None:
    """The path, and the version to watch from. None if the server does not have the kind."""
    for path in paths(kind, served):
        identities = []
        try:
            async for page in api.pages(path):
                identities += [catalog.put_raw(kind, item) for item in page.items]
                version = page.version
                progress(kind, len(identities))
        except RefusedError as error:
            if error.status != 404:
                raise
        else:
            catalog.listed(kind, identities)
            return path, version
    return None


async def read_cluster(api: Api, name: str, progress: Progress) -> Loaded:
    """The whole state, once. A kind that the server refuses to list becomes a Problem."""
    catalog, served = Catalog(), await api.served()
    for kind in WATCHED:
        for tries_left in reversed(range(_TRIES)):
            try:
                await list_kind(api, catalog, kind, served, progress)
                break
            except RefusedError as error:
                if error.status not in (410, 429) or not tries_left:
                    catalog.unreadable(kind, str(error))
                    break
                await asyncio.sleep(error.retry_after)
    return load_catalog(catalog, name)
