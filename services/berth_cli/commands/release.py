import asyncio
from argparse import Namespace

from berth.bus.errors import UnavailableError
from berth.core.enforcement.orders import Lift
from berth.core.model.pods import Pod
from berth.core.model.policies import RELEASE
from berth.kubernetes import brakes
from berth.kubernetes.api import Api, RefusedError
from berth.kubernetes.pods import lift_gate
from berth_cli import braking, live
from berth_cli.status import NO_ANSWER, YES
from berth_cli.text import note, plural

EXAMPLE = "berth release --context prod"

_SETTLE = 2.0  # seconds for the arbiter to hear of the brake, and for pods in admission to be stored
_PASSES = 5
_TRIES = 5

configure = braking.configure


def run(args: Namespace) -> int:
    return live.with_api(args, _release)


async def _release(api: Api) -> int:
    """Frees all that it can, whatever else fails."""
    status, freed, failed = YES, 0, set[str]()
    try:
        await braking.apply(api, RELEASE)
    except UnavailableError as error:
        note("error", f"{error}; if berth is running, it goes on gating new pods")
        status = NO_ANSWER
    for again in range(_PASSES):
        await asyncio.sleep(_SETTLE if again else 0)
        gangs = [[pod for pod in gang if pod.uid not in failed] for gang in await brakes.gated_gangs(api)]
        if again and not any(gangs):
            break
        for gang in gangs:
            slots = asyncio.Semaphore(16)
            freed += sum(await asyncio.gather(*(_free(api, pod, slots, failed) for pod in gang)))
    else:
        note("error", "gated pods keep appearing: does a pod template carry the gate?")
        status = NO_ANSWER
    print(f"Lifted the gate of {plural(freed, 'pod')}.")
    if status == YES:
        print("berth gates and evicts nobody until `berth resume`.")
    return NO_ANSWER if failed else status


async def _free(api: Api, pod: Pod, slots: asyncio.Semaphore, failed: set[str]) -> bool:
    async with slots:
        for tries_left in reversed(range(_TRIES)):
            try:
                return await lift_gate(api, Lift(pod, ""))
            except RefusedError as error:
                if error.status != 429 or not tries_left:
                    note("error", f"pod {pod.key} stays gated: {error}")
                    break
                await asyncio.sleep(error.retry_after or 1)
    failed.add(pod.uid)
    return False
