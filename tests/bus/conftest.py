import pytest

from berth.bus.connection import open_bus
from berth.bus.settings import BusSettings
from berth.bus.streams import Bucket


@pytest.fixture
async def bus(nats_server):
    async with open_bus(BusSettings(nats_server.url), "test", patient=False) as connection:
        yield connection


@pytest.fixture
async def bucket(bus):
    made = Bucket(bus, "default")
    await made.create()
    return made
