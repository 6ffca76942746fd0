"""Fixtures for real servers. A missing program fails under CI=true, and skips elsewhere."""

import os
import signal

import pytest

from tests.support.kubernetes import ControlPlane
from tests.support.servers import Jaeger, Nats, environment


def pytest_configure():
    """No test, and nothing that it starts, can fall through to the developer's own cluster or bus."""
    safe = environment()
    os.environ.clear()
    os.environ.update(safe)
    # Run as a background job, pytest would hand an ignored SIGINT on to the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def nats_server(tmp_path_factory):
    with Nats(tmp_path_factory.mktemp("nats")) as server:
        yield server


@pytest.fixture(scope="session")
def jaeger(tmp_path_factory):
    with Jaeger(tmp_path_factory.mktemp("jaeger")) as server:
        yield server


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    """etcd and kube-apiserver, shared by the tests of one file."""
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as plane:
        yield plane
