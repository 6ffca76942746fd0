"""Quantities, and the request that a pod's containers add up to."""

import pytest

from berth.core.model.quantities import describe, format_quantity, parse_quantity
from berth.core.model.workloads import Container, Sizing
from tests.support.model import amounts


@pytest.mark.parametrize(
    ("resource", "text", "amount"),
    [
        ("cpu", "1.5", 1500),
        ("cpu", ".1", 100),
        ("cpu", "+2.", 2000),
        ("cpu", "100u", 1),
        ("cpu", "1e-2", 10),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "1G", 10**9),
        ("memory", "12E3", 12000),
        ("memory", "1E", 10**18),
        ("memory", "1500m", 2),
        ("memory", "9007199254740993", 2**53 + 1),
        ("memory", "100Ei", 2**63 - 1),
    ],
)
def test_a_quantity_is_read_exactly_and_rounded_up(resource, text, amount):
    assert parse_quantity(resource, text) == amount


@pytest.mark.parametrize(
    "text", ["", "Gi", "1GB", "1K", "1 Gi", "1e3Ki", "-1", "1,5", "nan", "0x10", "1_000"]
)
def test_anything_else_is_refused_by_name(text):
    with pytest.raises(ValueError, match=repr(text)):
        parse_quantity("memory", text)


@pytest.mark.parametrize(
    ("resource", "text"),
    [
        ("cpu", "3"),
        ("cpu", "3500m"),
        ("memory", "0"),
        ("memory", "8Gi"),
        ("memory", "3G"),
        ("memory", "1025"),
    ],
)
def test_a_quantity_is_written_as_it_is_read(resource, text):
    assert format_quantity(resource, parse_quantity(resource, text)) == text


def test_people_get_odd_byte_counts_rounded():
    assert describe({"memory": 200 * 2**30 // 3, "cpu": 500, "pods": 1}) == "500m cpu, ~66.7Gi memory"


def container(cpu, role="app"):
    return Container(requests=amounts(cpu=cpu), role=role)


@pytest.mark.parametrize(
    ("sizing", "cpu"),
    [
        pytest.param(Sizing((container(1), container(2))), 3, id="containers-add-up"),
        pytest.param(
            Sizing((container(5, "init"), container(4, "init"), container(2))), 5, id="largest-init"
        ),
        pytest.param(Sizing((container(1, "sidecar"), container(5, "init"), container(2))), 6, id="sidecar"),
        pytest.param(
            Sizing((container(5, "init"), container(1, "sidecar"), container(2))), 5, id="late-sidecar"
        ),
        pytest.param(Sizing((Container(limits=amounts(cpu=4)),)), 4, id="limit-stands-in"),
        pytest.param(Sizing((Container("", amounts(cpu=0), amounts(cpu=4)),)), 0, id="written-zero"),
        pytest.param(Sizing((container(1),), overhead=amounts(cpu=1)), 2, id="overhead"),
        pytest.param(Sizing((container(1),), pod_requests=amounts(cpu=4)), 4, id="pod-level-request"),
        pytest.param(Sizing((Container(),), pod_limits=amounts(cpu=4)), 4, id="pod-level-limit"),
        pytest.param(Sizing((container(1),), pod_limits=amounts(cpu=4)), 1, id="containers-before-pod-limit"),
    ],
)
def test_the_effective_request(sizing, cpu):
    assert sizing.requests() == {"pods": 1, **(amounts(cpu=cpu) if cpu else {})}
