import asyncio
import signal
from contextlib import ExitStack, suppress

from berth.bus.connection import open_bus
from berth.bus.errors import UnavailableError
from berth.bus.settings import BusSettings
from berth.bus.streams import Bucket, MissingStreamError, cluster_names
from berth.bus.tasks import race
from tests.support.servers import HOST, Nats, free_port
from tests.support.stack import running, until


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


async def test_a_follower_is_not_believed_while_the_stream_has_no_leader(tmp_path):
    """It answers then, and may be behind. A shorter stream would look like a loss of data."""
    routes, servers = [f"nats://{HOST}:{free_port()}" for _ in range(3)], {}
    with ExitStack() as stack:
        for name, route in zip("abc", routes, strict=True):
            flags = ["-n", name, "--cluster_name", "c", "--cluster", route, "--routes", ",".join(routes)]
            server = servers[name] = Nats(tmp_path / name, *flags)
            server.ready = lambda server=server: "Server is ready" in server.output()
            stack.enter_context(server)
        settings = BusSettings(",".join(server.url for server in servers.values()), replicas=3)
        async with open_bus(settings, "test", patient=True) as bus:
            bucket = Bucket(bus, "default")

            async def put():
                await bucket.create()
                return await bucket.put("key", b"1")

            await until(put, 60)
            await asyncio.sleep(1)
            servers["a"].stop()
            written = await until(put, 60)
            for name in "bc":
                servers[name].stop(signal.SIGKILL)
            servers["a"].start()

            async def leaderless():
                try:
                    assert (await bucket.extent()).last == written
                except UnavailableError as error:
                    return "has no leader" in str(error)

            await until(leaderless, 60)
