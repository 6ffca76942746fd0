"""Asks how many sets of a workload fit, then follows the decisions: python scheduler.py WORKLOAD.yaml"""

import asyncio
import sys

from berth.client import connect
from berth.manifests.load import load_workloads


async def main() -> None:
    async with connect(name="my-scheduler") as berth, berth.subscribe(durable="my-scheduler") as events:
        for fit in (await berth.estimate(load_workloads(sys.argv[1:]))).estimates:
            print(f"{fit.workload}: {fit.sets} sets fit in {fit.cluster}", flush=True)
        async for event in events:
            print(event.verdict, event.job, event.placement, "evicts", list(event.evict), flush=True)


asyncio.run(main())
