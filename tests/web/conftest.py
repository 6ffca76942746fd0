import pytest

from berth.bus.settings import BusSettings
from tests.support.browser import Chromium
from tests.support.stack import Local


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    with Chromium(tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


@pytest.fixture
async def tab(chromium):
    async with chromium.tab() as opened:
        yield opened
    assert opened.faults == []


@pytest.fixture
async def local(nats_server, tmp_path):
    async with Local(BusSettings(nats_server.url), tmp_path) as services:
        yield services
