"""What the commands that need only a kubeconfig share."""

from berth.bus.errors import UnavailableError
from berth.kubernetes import brakes
from berth.kubernetes.api import Api, RefusedError
from berth_cli import options


def configure(parser: options.Parser) -> None:
    options.add_kubeconfig(parser)


async def apply(api: Api, name: str) -> None:
    try:
        await brakes.apply(api, name)
    except RefusedError as error:
        cause = "this cluster does not have berth's CRDs" if error.status == 404 else error
        raise UnavailableError(f"cannot create the Brake {name}: {cause}") from None
