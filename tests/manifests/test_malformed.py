"""Whatever the input, files give records or an InputError, and a live catalog gives records."""

import copy
import json
import random
from contextlib import suppress

import msgspec
import pytest
import yaml

from berth.core.model.cluster import AnyRecord, Cluster
from berth.manifests.catalog import Catalog
from berth.manifests.errors import InputError
from berth.manifests.load import load_cluster, load_workloads
from tests.support import manifests as m
from tests.support.kubernetes import manifest

TERM = {"topologyKey": "z", "labelSelector": {"matchExpressions": [{"key": "a", "operator": "Exists"}]}}
SPEC = {
    "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [TERM]}},
    "topologySpreadConstraints": [{**TERM, "maxSkew": 1}],
    "volumes": [
        {"ephemeral": {"volumeClaimTemplate": {"spec": {"resources": {"requests": {"storage": "1"}}}}}}
    ],
    "priority": 1,
    "terminationGracePeriodSeconds": 1,
}
MARKS = {"berth.dev/evicted-at": "2026-01-01", "gang.scheduling.koordinator.sh/name": "g"}
OBJECTS = [
    *(obj for state in m.dialect_states().values() for obj in state if obj["kind"] != "Pod"),
    *[m.pod("a", "n1", annotations=MARKS, spec=SPEC, status={"startTime": "2026-01-01"}, cpu=1)] * 10,
    manifest("v1", "ResourceQuota", "q", spec={"hard": {"cpu": "1"}, "scopes": ["BestEffort"]}),
    manifest("v1", "LimitRange", "l", spec={"limits": [{"type": "Pod", "max": {"cpu": "1"}}]}),
    manifest(
        "policy/v1", "PodDisruptionBudget", "b", spec={"selector": {}}, status={"disruptionsAllowed": 1}
    ),
    manifest("scheduling.k8s.io/v1", "PriorityClass", "p", value=1),
]
ODD = [
    None,
    True,
    0,
    -1,
    0.5,
    1e308,
    2**70,
    "",
    " ",
    "x",
    "a/b",
    "#",
    "-1",
    "1e99",
    "nan",
    "8Ei",
    "٣",
    "\ud800",
    "x" * 5000,
    "0001-01-01T00:00:00+23:00",
    [],
    [None],
    [[]],
    {},
    {"": None},
    {"x": {"y": 1}},
]
NOISE = [
    *(bytes([byte]) for byte in b"\0\t\n \"'&*!:,-[]{}?|>%#\\\xff\xc3"),
    b"<<: ",
    b"\n---\n",
    b"!!binary ",
]


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


def damaged(obj, rng):
    obj = copy.deepcopy(obj)
    holder, key = rng.choice(list(slots(obj)))
    holder[key] = rng.choice(ODD)
    if rng.random() < 0.1:
        del holder[key]
    return obj


def crosses_the_bus(cluster):
    records = list(cluster.records())
    return msgspec.json.decode(msgspec.json.encode(records), type=list[AnyRecord]) == records


@pytest.mark.parametrize("seed", range(4))
def test_malformed_objects(seed, tmp_path):
    rng = random.Random(seed)
    for original in rng.choices(OBJECTS, k=400):
        obj, catalog = damaged(original, rng), Catalog()
        paths = m.save(tmp_path / "state.json", obj)
        with suppress(InputError):
            assert crosses_the_bus(load_cluster(paths).cluster)
        with suppress(InputError):
            assert load_workloads(paths)
        catalog.put_raw(m.kind_of(original), json.dumps(obj).encode())
        assert crosses_the_bus(Cluster().updated(*catalog.changes()))


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_malformed_bytes(dump, tmp_path):
    rng, path, refused = random.Random(0), tmp_path / "state.yaml", 0
    texts = [(m.kind_of(obj), dump(obj)) for obj in OBJECTS]
    for kind, text in rng.choices(texts, k=800):
        data = bytearray(text.encode(rng.choice(["utf-8"] * 9 + ["utf-16"])))
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(data))
            data[start : start + rng.choice([0, 1, 5, 500])] = rng.choice(NOISE)
        path.write_bytes(data)
        Catalog().put_raw(kind, bytes(data))
        try:
            load_cluster([path])
        except InputError as error:
            refused += 1
            assert str(error).startswith(str(path))
    assert 0 < refused < 800
