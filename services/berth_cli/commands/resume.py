from argparse import Namespace

from berth.kubernetes import brakes
from berth.kubernetes.api import Api
from berth_cli import braking, live
from berth_cli.status import YES

EXAMPLE = "berth resume --context prod"

configure = braking.configure


def run(args: Namespace) -> int:
    return live.with_api(args, _resume)


async def _resume(api: Api) -> int:
    undone = await brakes.remove(api)
    print(f"Undid {' and '.join(undone)}." if undone else "berth was neither paused nor released.")
    return YES
