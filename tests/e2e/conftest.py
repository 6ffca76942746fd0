"""One control plane and one berth for all these tests, with short time limits."""

import itertools

import pytest

from tests.support.enforcement import Corner, World

SETTINGS = {"BERTH_BIND_TIMEOUT": "4", "BERTH_ASSEMBLE_TIMEOUT": "6", "BERTH_HOLD_SLACK": "8"}

_numbers = itertools.count()


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    with World(tmp_path_factory.mktemp("e2e"), SETTINGS) as made:
        yield made


@pytest.fixture
def corner(world):
    made = Corner(world, f"t{next(_numbers)}")
    yield made
    made.clear()


@pytest.fixture
def lent(corner):
    """The queue `owner` deserves all of one node, on which a gang of two pods of `guest` runs."""
    corner.node("a", 4)
    corner.queue("owner", 4)
    corner.queue("guest", 0)
    corner.deployment("borrower", "guest", 2, replicas=2, gang=2)
    return corner.running("borrower", 2)
