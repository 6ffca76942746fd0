"""The limits of docs/limits.md: the largest value is taken, and the next is refused by name."""

import asyncio
import json
import zlib

import pytest

from berth.bus import codec, subjects
from berth.bus.connection import open_bus
from berth.bus.errors import BadRequestError, BusyError
from berth.bus.messages import Basis, EstimateQuestion, ExplainQuestion, ReserveQuestion, Revision
from berth.bus.questions import answer, answering, ask
from berth.bus.settings import BusSettings
from berth.core.queues.check import check
from berth.manifests.errors import InputError
from berth.manifests.load import load_cluster, load_workloads
from tests.support import manifests as m
from tests.support.cli import CLUSTER
from tests.support.kubernetes import manifest
from tests.support.model import cluster, queue
from tests.support.servers import run_berth

TEMPLATE = {"spec": {"containers": [m.container(cpu=1)]}}


def components(count, replicas=1):
    return {"components": [{"name": f"c{i}", "replicas": replicas} for i in range(count)]}


def nested(levels):
    return f"apiVersion: v1\nkind: ConfigMap\ndata: {'[' * (levels - 1)}{']' * (levels - 1)}"


def aliased(mebibytes):
    return f"apiVersion: v1\nkind: ConfigMap\na: &a {'x' * 2**14}\nb: [{'*a, ' * 64 * mebibytes}]"


def pod_group(minimum):
    return manifest("scheduling.volcano.sh/v1beta1", "PodGroup", "g", spec={"minMember": minimum})


def groups(count):
    spec = {"replicas": count, "leaderWorkerTemplate": {"size": 1, "workerTemplate": TEMPLATE}}
    return manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "w", spec=spec)


FILES = {
    "nesting": (load_cluster, nested, 100, "more than 100 levels"),
    "aliases": (load_cluster, aliased, 16, "past its limit of 16 MiB"),
    "name": (load_cluster, lambda n: m.node("n" * n, cpu=1), 253, "at most 253 characters"),
    "components": (load_workloads, components, 256, "up to 256"),
    "replicas": (load_workloads, lambda n: components(1, n), 1_000_000, "to 1,000,000"),
    "pods": (load_workloads, lambda n: components(2, n), 500_000, "to 1,000,000"),
    "minimum": (load_cluster, pod_group, 1_000_000, "to 1,000,000"),
    "jobs": (load_cluster, groups, 10_000, "up to 10,000"),
}


@pytest.mark.parametrize(("load", "make", "most", "cause"), FILES.values(), ids=FILES)
def test_a_file(tmp_path, load, make, most, cause):
    def loaded(size):
        content = make(size)
        (tmp_path / "file.yaml").write_text(content if isinstance(content, str) else json.dumps(content))
        return load([tmp_path / "file.yaml"])

    assert loaded(most)
    with pytest.raises(InputError, match=f"file.yaml.*{cause}"):
        loaded(most + 1)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(2 * 2**30 + 1)
    done = run_berth("plan", "-f", tmp_path / "huge.json")
    assert done.returncode == 2 and "huge.json: larger than the limit of 2048 MiB" in done.stderr
    done = run_berth(
        "simulate", "-f", CLUSTER, "--jobs", (tmp_path / "huge.json").rename(tmp_path / "huge.csv")
    )
    assert done.returncode == 2 and "huge.csv: larger than the limit" in done.stderr


def test_the_depth_of_queues():
    chain = [queue(f"q{i}", f"q{i - 1}" if i else "") for i in range(65)]
    assert check(cluster(chain[:64])) == []
    assert [reason.message for reason in check(cluster(chain))] == [
        "Queue q64 lies more than 64 levels deep."
    ]


def workload(count=1, replicas=1):
    parts = [{"name": f"c{i}", "replicas": replicas, "sizing": {}} for i in range(count)]
    return {"namespace": "n", "name": "w", "components": parts}


QUESTIONS = {
    "workloads": (lambda n: {"workloads": [workload()] * n}, 1000),
    "assumed": (lambda n: {"assumed": [workload()] * n}, 1000),
    "components": (lambda n: {"workloads": [workload(n)]}, 1000),
    "replicas": (lambda n: {"workloads": [workload(1, n)]}, 2**31 - 1),
    "addNodes": (lambda n: {"addNodes": [{"like": "n", "count": 1}] * n}, 100),
    "count": (lambda n: {"addNodes": [{"like": "n", "count": n}]}, 100_000),
    "timeout": (lambda n: {"timeout": n}, 3600),
    "ttl": (lambda n: {"ttl": n}, 30 * 86400),
}


@pytest.mark.parametrize("field", QUESTIONS)
def test_a_question(field):
    make, most = QUESTIONS[field]
    kind = ReserveQuestion if field == "ttl" else EstimateQuestion
    rest = {"workload": workload()} if field == "ttl" else {"workloads": [workload()]}
    assert codec.decode(codec.encode(rest | make(most)), kind, "")
    with pytest.raises(BadRequestError, match=field):
        codec.decode(codec.encode(rest | make(most + 1)), kind, "")


def test_a_clusters_name():
    assert subjects.cluster_token("c" * 200)
    with pytest.raises(BadRequestError, match="1 to 200 characters"):
        subjects.cluster_token("c" * 201)


async def test_a_replica_refuses_a_huge_request_and_a_crowd_and_then_goes_on(nats_server, monkeypatch):
    go, subject = asyncio.Event(), subjects.subject("explain", "c")

    async def slow(question):
        await go.wait()
        return answer(Basis("c", Revision("e", 1), 0), question.job)

    monkeypatch.setattr(codec, "LARGEST", codec.LARGEST // 256)
    huge = zlib.compress(b" " * (2**20 + 1))
    settings = BusSettings(nats_server.url)
    async with open_bus(settings, "test", patient=False) as bus, answering(bus, "c", (ExplainQuestion, slow)):
        assert b"above 1 MiB" in await bus.request(subject, huge, codec.DEFLATED)
        assert b"from 1 to 256" in await bus.request(subject, b"{}", {"Berth-Parts": "257"})
        crowd = [asyncio.create_task(ask(bus, "c", ExplainQuestion("a"), str)) for _ in range(257)]
        with pytest.raises(BusyError, match="256 other questions"):
            await next(asyncio.as_completed(crowd))
        go.set()
        replies = await asyncio.gather(*crowd, return_exceptions=True)
    assert sum(getattr(reply, "result", None) == "a" for reply in replies) == 256
