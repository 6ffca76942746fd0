"""What the commands that need only a kubeconfig share."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from berth.bus.errors import UnavailableError
from berth.kubernetes import brakes
from berth.kubernetes.api import Api, RefusedError
from berth_cli import options

T = TypeVar("T")

_PAUSES = (1, 2, 4, 8)


def configure(parser: options.Parser) -> None:
    options.add_kubeconfig(parser)


def may_pass(error: UnavailableError) -> bool:
    return not isinstance(error, RefusedError) or error.status in (410, 429) or error.status >= 500


async def patiently(
    call: Callable[[], Awaitable[T]], again: Callable[[UnavailableError], bool] = may_pass
) -> T:
    """A brake is pulled when things are going wrong, so the API server gets several tries."""
    for pause in _PAUSES:
        try:
            return await call()
        except UnavailableError as error:
            if not again(error):
                raise
            await asyncio.sleep((isinstance(error, RefusedError) and error.retry_after) or pause)
    return await call()


async def apply(api: Api, name: str) -> None:
    try:
        await patiently(lambda: brakes.apply(api, name))
    except RefusedError as error:
        cause = "this cluster does not have berth's CRDs" if error.status == 404 else error
        raise UnavailableError(f"cannot create the Brake {name}: {cause}") from None
