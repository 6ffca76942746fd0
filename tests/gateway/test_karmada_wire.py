"""Karmada's bytes, in each release's layout, become the right questions."""

import json
import os
import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from msgspec.structs import replace

from berth.core.model.constraints import Constraints, NodeTerm, Toleration
from berth.core.model.quantities import parse_quantity
from berth.core.model.selectors import Requirement, selecting
from berth.manifests.errors import FieldError
from berth_gateway.karmada import requests, wire
from tests.support.gateway import REPLICAS, SETS, component, field, quantities, sets_request
from tests.support.servers import ROOT

AFFINITY = field(
    1,
    field(1, field(1, "rack") + field(2, "NotIn") + field(3, "r1", "r2")),
    field(2, field(1, "metadata.name") + field(2, "In") + field(3, "n7")),
)
TOLERATION = field(1, "batch") + field(2, "") + field(3, "yes") + field(4, "NoExecute") + field(5, 60)
SELECTOR = field(2, field(1, "disk") + field(2, "ssd"))
OLD_CLAIM, NEW_CLAIM = field(1, AFFINITY) + field(3, TOLERATION), field(4, AFFINITY) + field(5, TOLERATION)
SIZE = {"cpu": "2500m", "example.com/fpga": "1"}
DEMANDS = Constraints(
    (Requirement("disk", "In", ("ssd",)),),
    (
        NodeTerm(labels=(Requirement("rack", "NotIn", ("r1", "r2")),)),
        NodeTerm(fields=(Requirement("metadata.name", "In", ("n7",)),)),
    ),
    tolerations=(Toleration("batch", "Equal", "yes", "NoExecute"),),
)


def sets(data):
    return requests.sets(wire.parse(f"{SETS}Request", data))


def replicas(data):
    return requests.replicas(wire.parse(f"{REPLICAS}Request", data))


@pytest.mark.parametrize(("old", "new"), [(1, 0), (1, 1), (0, 1)], ids=["v1.17", "v1.18", "v1.19"])
def test_every_layout_means_the_same(old, new):
    shared = field(1, SELECTOR + OLD_CLAIM * old + NEW_CLAIM * new) + quantities(2, SIZE) * old
    part = field(1, "w") + field(2, shared + field(3, "gold") + quantities(4, SIZE) * new) + field(3, 3)
    plain = field(2, shared + field(3, "lab") + field(4, "gold") + quantities(5, SIZE) * new)
    for question, count in ((sets(sets_request(part, namespace="lab")), 3), (replicas(plain), 1)):
        (found,) = question.workload.components
        assert (question.workload.namespace, found.replicas, found.priority_class) == ("lab", count, "gold")
        assert found.sizing.requests() == {"cpu": 2500, "example.com/fpga": 1, "pods": 1}
        assert found.constraints == DEMANDS


def test_the_new_fields_win():
    old = quantities(2, {"cpu": "9", "memory": "1Gi"}) + field(1, field(1, b"") + NEW_CLAIM + SELECTOR)
    (found,) = sets(sets_request(component("w", 1, old, cpu="1"))).workload.components
    assert (found.sizing.requests(), found.constraints) == ({"cpu": 1000, "pods": 1}, DEMANDS)


def test_components_of_one_name_stay_apart():
    parts = [component(name, count) for count, name in enumerate(["w#2", "w", "w", ""])]
    found = sets(sets_request(*parts)).workload.components
    assert [c.replicas for c in found] == [0, 1, 2, 3] and len({c.name for c in found}) == 4


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        (component("w", -1), r"components\[0\].replicas: -1 replicas"),
        (component("w", 1, memory="4GB"), "resourceRequestBytes.memory: '4GB' is not a quantity"),
        (component("w", 1, cpu="-1"), "is negative"),
        (component("w", 1, field(4, field(1, "cpu") + field(2, b"\xff"))), "cpu: cannot be parsed"),
        (component("w", 1, field(1, field(4, b"\x0a\x09"))), "nodeClaim.nodeAffinityBytes: cannot be"),
        (component("w", 1, field(1, field(5, field(2, "Near")))), "tolerations.operator: 'Near'"),
        (component("w", 1, field(1, field(4, AFFINITY.replace(b"NotIn", b"Maybe")))), "operator: 'Maybe'"),
    ],
)
def test_a_fault_is_named(part, cause):
    with pytest.raises(FieldError, match=cause):
        sets(sets_request(part))


def test_damaged_requests_raise_only_field_errors():
    whole = sets_request(component("w", 3, field(1, SELECTOR + NEW_CLAIM), **SIZE))
    dice, read = random.Random(1), 0
    for _ in range(2000):
        data = bytearray(whole)
        data[dice.randrange(len(data))] = dice.randrange(256)
        with suppress(FieldError):
            read += bool(sets(bytes(data)))
    assert 100 < read < 1900


def test_the_descriptor_is_compiled_from_the_proto(tmp_path):
    folder, made = ROOT / "services/berth_gateway/karmada", tmp_path / "made"
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"-o{made}", "estimator.proto"]
    subprocess.run(command, cwd=folder, check=True)
    assert made.read_bytes() == (folder / "estimator.binpb").read_bytes(), "run `make proto`"


def _stated(needs, replicas):
    def requirements(written):
        return tuple(Requirement(r["key"], r["operator"], tuple(r.get("values", ()))) for r in written)

    claim = needs.get("nodeClaim", {})
    terms = tuple(
        NodeTerm(requirements(term.get("matchExpressions", ())), requirements(term.get("matchFields", ())))
        for term in claim.get("nodeAffinity", {}).get("nodeSelectorTerms", ())
    )
    tolerations = tuple(
        replace(Toleration(), **{k: v for k, v in written.items() if k != "tolerationSeconds"})
        for written in claim.get("tolerations", ())
    )
    size = {name: parse_quantity(name, text) for name, text in needs.get("resourceRequest", {}).items()}
    demands = Constraints(selecting(claim.get("nodeSelector", {})), terms or None, tolerations=tolerations)
    return replicas, {**size, "pods": 1}, demands, needs.get("priorityClassName", "")


def _stated_workload(meaning):
    if needs := meaning.get("replicaRequirements"):
        return needs["namespace"], {"replica": _stated(needs, 1)}
    parts = meaning["components"]
    return meaning["namespace"], {
        c["name"]: _stated(c["replicaRequirements"] or {}, c["replicas"]) for c in parts
    }


def _found(workload):
    return workload.namespace, {
        c.name: (c.replicas, c.sizing.requests(), c.constraints, c.priority_class)
        for c in workload.components
    }


@pytest.mark.skipif("KARMADA_WIRE_SAMPLES" not in os.environ, reason="KARMADA_WIRE_SAMPLES names no file")
def test_requests_that_karmada_serialised():
    """The file is a JSON list of `method`, `request_hex` and `meaning`."""
    samples = json.loads(Path(os.environ["KARMADA_WIRE_SAMPLES"]).read_text())
    assert samples
    for sample in samples:
        data, meaning = bytes.fromhex(sample["request_hex"]), sample["meaning"]
        _, service, method = sample["method"].split("/")
        request = wire.parse(f"{method.removeprefix('Get')}Request", data)
        assert (service, request.cluster) == (wire.SERVICE, meaning["cluster"])
        if target := meaning.get("resource"):
            found = requests.unschedulable(request)
            stated = target["namespace"], target["name"], meaning["unschedulableThreshold"] / 1e9
            assert (found.namespace, found.deployment, found.longer_than) == stated
        else:
            question = (requests.sets if method == SETS else requests.replicas)(request)
            stated = [_stated_workload(w) for w in (meaning, *meaning.get("assumedWorkloads", ()))]
            assert [_found(w) for w in (question.workload, *question.assumed)] == stated, sample["name"]
