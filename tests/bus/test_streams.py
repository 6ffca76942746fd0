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


async def test_a_read_that_the_server_drops_is_sent_again(bus):
    subject, asked = "$JS.API.STREAM.INFO.electing.now", []  # JetStream itself ignores this one

    async def answer_the_second(request):
        asked.append(request)
        if len(asked) == 2:
            await bus.publish(request.reply, b"elected")

    async with bus.listening(subject, answer_the_second):
        assert await bus.request(subject, b"") == b"elected"
