"""What the gateway adds to an estimate: Karmada's call over gRPC, less the same question put to the bus."""

import argparse
import asyncio
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import grpc

from berth.bus.connection import open_bus
from berth.bus.questions import ask
from berth.bus.settings import BusSettings
from berth.core.model.estimates import Estimate
from berth_cli.local.children import Children
from berth_cli.local.gateway import Gateway
from berth_cli.local.stack import EXAMPLE, Stack
from berth_gateway.karmada import requests, wire
from berth_gateway.settings import Address

METHOD = "MaxAvailableComponentSets"
WARM_UP, ROUNDS = 50, 500
TARGET = 3.0  # milliseconds


def request() -> wire.Message:
    """A driver and four workers, with a toleration, in the layout of Karmada v1.19."""
    toleration = wire.message("Toleration", key="nvidia.com/gpu", operator="Exists").SerializeToString()

    def component(name: str, replicas: int, **amounts: str) -> dict[str, object]:
        size = {r: wire.message("Quantity", string=text).SerializeToString() for r, text in amounts.items()}
        needs = {"resourceRequestBytes": size, "nodeClaim": {"tolerationsBytes": [toleration]}}
        return {"name": name, "replicas": replicas, "replicaRequirements": needs}

    parts = [component("driver", 1, cpu="1", memory="2Gi"), component("worker", 4, cpu="2", memory="8Gi")]
    return wire.message(f"{METHOD}Request", cluster="default", namespace="bench", components=parts)


async def timed(call: Callable[[], Awaitable[int | None]]) -> tuple[float, int | None]:
    start = time.perf_counter()
    sets = await call()
    return (time.perf_counter() - start) * 1000, sets


async def measure(url: str, address: Address) -> None:
    """The two ways take turns, so that other load on the machine falls on both."""
    data, question = request().SerializeToString(), requests.sets(request())
    async with (
        open_bus(BusSettings(url), "benchmark", patient=False) as bus,
        grpc.aio.insecure_channel(str(address), [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        method = channel.unary_unary(f"/{wire.SERVICE}/{METHOD}")

        async def direct() -> int | None:
            return (await ask(bus, "default", question, Estimate)).result.sets

        async def translated() -> int:
            return int(wire.parse(f"{METHOD}Response", await method(data, timeout=3)).maxSets)

        rounds = [(await timed(direct), await timed(translated)) for _ in range(WARM_UP + ROUNDS)][WARM_UP:]
    if len(counts := {sets for pair in rounds for _, sets in pair}) != 1:
        sys.exit(f"the answers differ: {counts}")
    on_bus, by_grpc = (statistics.median(pair[side][0] for pair in rounds) for side in (0, 1))
    print(f"{counts.pop()} sets; median of {ROUNDS}: {on_bus:.2f} ms on the bus, {by_grpc:.2f} ms over gRPC")
    added = by_grpc - on_bus
    print(f"the gateway adds {added:.2f} ms (target {TARGET:g} ms){'' if added <= TARGET else ': MISSED'}")


async def run(children: Children) -> None:
    gateway = Gateway(None, Address("127.0.0.1", 0), queues=False)
    assert gateway.karmada
    with (children.folder / "log").open("w") as log:
        url = await Stack(children, "default", [f"--file={EXAMPLE / 'cluster'}"], log, gateway).start(120)
        await measure(url, gateway.karmada)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="unused: the gateway holds no state, so size is no matter")
    parser.parse_args()
    with Children() as children:
        asyncio.run(run(children))


if __name__ == "__main__":
    main()
