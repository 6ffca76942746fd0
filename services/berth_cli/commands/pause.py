from argparse import Namespace

from berth.core.model.policies import PAUSE
from berth.kubernetes.api import Api
from berth_cli import braking, live
from berth_cli.status import YES

EXAMPLE = "berth pause --context prod"

configure = braking.configure


def run(args: Namespace) -> int:
    return live.with_api(args, _pause)


async def _pause(api: Api) -> int:
    await braking.apply(api, PAUSE)
    print("Evictions are paused until `berth resume`. Jobs still start where there is room.")
    return YES
