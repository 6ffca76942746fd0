"""What the commands that need only a kubeconfig share."""

import asyncio
import os
from argparse import Namespace
from collections.abc import Awaitable, Callable

from berth.bus.errors import UnavailableError
from berth.kubernetes import brakes
from berth.kubernetes.api import Api, RefusedError, open_api
from berth_cli import options


def configure(parser: options.Parser) -> None:
    options.add_kubeconfig(parser)


def with_api(args: Namespace, work: Callable[[Api], Awaitable[int]]) -> int:
    """Finds the cluster as kubectl does: the flag, $KUBECONFIG, ~/.kube/config, the pod's service account."""
    usual = options.usual_kubeconfig()
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and not any(map(os.path.isfile, usual.split(os.pathsep)))

    async def connected() -> int:
        async with open_api(args.kubeconfig or ("" if in_pod else usual), args.context or "") as api:
            return await work(api)

    return asyncio.run(connected())


async def apply(api: Api, name: str) -> None:
    try:
        await brakes.apply(api, name)
    except RefusedError as error:
        cause = "this cluster does not have berth's CRDs" if error.status == 404 else error
        raise UnavailableError(f"cannot create the Brake {name}: {cause}") from None
