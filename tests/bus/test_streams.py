import asyncio
from contextlib import suppress

from berth.bus.connection import open_bus
from berth.bus.streams import Bucket, MissingStreamError, cluster_names
from berth.bus.tasks import race
from tests.support.stack import running


async def test_reading_a_bucket_while_it_is_being_created_does_not_crash_the_server(bus):
    names = [f"c{index:02}" for index in range(40)]

    async def read(bucket):
        while True:
            with suppress(MissingStreamError):
                await bucket.get("key")

    async with open_bus(bus.settings, "reader", patient=False) as other:
        for name in names:
            async with running(race(*(read(Bucket(other, name)) for _ in range(4)))):
                await asyncio.sleep(0)
                await Bucket(bus, name).create()
    assert await cluster_names(bus) == names
