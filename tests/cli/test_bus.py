"""The same commands, answered by the running services."""

import json
import signal
import subprocess

import pytest

from tests.support.cli import (
    CLUSTER,
    GPU,
    WORKLOAD,
    Launched,
    answer,
    berth_queue,
    copy_of_example,
    gpu_pod,
    save,
)
from tests.support.servers import BERTH, environment, eventually, run_berth


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    """The example with nothing waiting, so that no room is held: its folder and its bus."""
    folder = tmp_path_factory.mktemp("calm")
    cluster = copy_of_example(folder)
    jobs = cluster / "jobs.yaml"
    jobs.write_text(jobs.read_text().partition("# vision wants")[0])
    with Launched(folder, "up", "-f", cluster) as up:
        yield cluster, up.url()


@pytest.mark.parametrize(
    "words",
    [
        ["queues"],
        ["queues", "--fairness", "off"],
        ["check"],
        ["explain", "speech/asr"],
        ["estimate", "-w", WORKLOAD, "--placement"],
        ["estimate", "-w", WORKLOAD, "--queue", "vision"],
        ["estimate", "-w", WORKLOAD, "--add-nodes=gpu-2=2", "--remove-nodes=kubernetes.io/hostname=gpu-3"],
        ["estimate", "-w", WORKLOAD, "--add-nodes", "gpu-1=2", "--assume", WORKLOAD],
    ],
    ids=lambda words: " ".join(word for word in words if isinstance(word, str)),
)
def test_the_bus_agrees_with_the_files(calm, words):
    cluster, url = calm
    there, here = answer(*words, env={"BERTH_NATS_URL": url}), answer(*words, "-f", cluster)
    (state,) = there.pop("state")
    assert state["revision"] and state["age"] >= 0
    assert {**there, "state": here["state"]} == here


def test_a_plan_over_the_bus_is_the_plan_of_the_files(example_bus):
    assert answer("plan", "--nats", example_bus)["decisions"] == answer("plan", "-f", CLUSTER)["decisions"]


def test_add_over_the_bus_changes_nothing(calm, tmp_path):
    cluster, url = calm
    added = save(tmp_path / "add.json", gpu_pod("new", 2), berth_queue("serving", deserved={GPU: "4"}))
    tried = answer("plan", "--nats", url, "--add", added)
    assert [decision["verdict"] for decision in tried["decisions"]] == ["start"]
    assert tried["difference"] == answer("plan", "-f", cluster, "--add", added)["difference"]
    assert answer("plan", "--nats", url)["decisions"] == []


def test_a_reservation_takes_room_until_it_is_given_back(calm):
    bus = ("--nats", calm[1])
    made = answer("reserve", *bus, "-w", WORKLOAD, "--ttl", "1h", "--id", "nightly")
    assert (made["id"], made["sets"], round(made["expires"] - made["created"])) == ("nightly", 1, 3600)
    assert "nightly  vision/finetune" in run_berth("reservations", *bus).stdout
    assert answer("estimate", *bus, "-w", WORKLOAD, status=1)["estimates"][0]["sets"] == 0
    assert run_berth("reserve", *bus, "-w", WORKLOAD).returncode == 1
    assert run_berth("unreserve", "nightly", *bus).stdout.startswith("Gave back 1 set of vision/finetune.")
    assert answer("estimate", *bus, "-w", WORKLOAD)["estimates"][0]["sets"] == 1
    assert run_berth("unreserve", "nightly", *bus).returncode == 2


def test_a_cluster_that_does_not_answer_is_unknown_not_zero(example_bus):
    asked = ("--nats", example_bus, "--cluster", "elsewhere", "--timeout", "2s")
    assert answer("estimate", *asked, "-w", WORKLOAD, status=3)["estimates"][0]["sets"] is None
    done = run_berth("plan", *asked)
    assert (done.returncode, done.stdout, "elsewhere" in done.stderr) == (3, "", True)


AS_A_BACKGROUND_JOB = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]


@pytest.mark.parametrize(
    ("launcher", "how"), [([], signal.SIGINT), ([], signal.SIGTERM), (AS_A_BACKGROUND_JOB, signal.SIGTERM)]
)
def test_watch_prints_each_decision_as_it_comes(example_bus, launcher, how):
    command = [*launcher, BERTH, "watch", "--nats", example_bus, "-o", "json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment()
    ) as watch:
        event = json.loads(watch.stdout.readline())
        watch.send_signal(how)
        rest, errors = watch.communicate(timeout=20)
    assert (event["job"], event["verdict"], len(event["traceId"])) == ("vision/train", "claim", 32)
    assert (watch.returncode, rest, b"Traceback" in errors) == (0, b"", False)


def test_explain_remembers_a_job_that_was_evicted_and_deleted(tmp_path):
    jobs = copy_of_example(tmp_path) / "jobs.yaml"
    with Launched(tmp_path, "up", "-f", jobs.parent) as up:
        asked = ("explain", "speech/sweep-1", "--nats", up.url())
        jobs.write_text("---\n".join(d for d in jobs.read_text().split("---\n") if "name: sweep-1" not in d))
        eventually(lambda: "speech/sweep-1 left for vision/train" in run_berth(*asked).stdout)
        (eviction,) = answer(*asked)["evictions"]
        assert len(eviction["traceId"]) == 32
        assert f"Trace: {eviction['traceId']}" in run_berth(*asked).stdout
