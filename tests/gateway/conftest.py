import pytest

from berth.client import BusSettings
from tests.support.gateway import certificates
from tests.support.stack import Local


@pytest.fixture
async def local(nats_server, tmp_path):
    async with Local(BusSettings(nats_server.url), tmp_path) as stack:
        yield stack


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    return certificates(tmp_path_factory.mktemp("pki"))
