import pytest

from berth.client import BusSettings
from tests.support.stack import Local


@pytest.fixture
async def local(nats_server, tmp_path):
    async with Local(BusSettings(nats_server.url), tmp_path) as stack:
        yield stack
