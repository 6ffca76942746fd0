import pytest

from tests.support.cli import Launched


@pytest.fixture(scope="session")
def example_bus(tmp_path_factory):
    """The URL of `berth up --example`. A test must leave its state as it found it."""
    with Launched(tmp_path_factory.mktemp("up"), "up", "--example") as up:
        yield up.url()
