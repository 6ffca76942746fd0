"""With no files and no bus, commands read the kubeconfig's cluster. Also the plugin, and completion."""

import json
import os
import pty
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import CLUSTER, GPU, answer, gpu_pod, save
from tests.support.kubernetes import manifest
from tests.support.servers import BERTH, HOST, environment, free_port, run_berth


@pytest.fixture(scope="module")
def lab(control_plane):
    """8 GPUs, all used by speech, while vision deserves 4 and waits. Gives the variables to use."""
    plane = control_plane
    plane.install_crd("berth.dev/v1alpha1", "Queue", "queues", "Cluster")
    plane.add_namespace("lab")
    plane.add_node("n1", {GPU: 8})
    for name in ("vision", "speech", "idle"):
        deserved = {GPU: "0" if name == "idle" else "4"}
        plane.create(manifest("berth.dev/v1alpha1", "Queue", name, spec={"deserved": deserved}))
    for pod in (gpu_pod("big", 8, "speech", nodeName="n1"), gpu_pod("owner", 4)):
        pod["spec"]["containers"][0]["image"] = "work"
        plane.create(pod)
    config = json.loads(plane.kubeconfig.read_text())
    config["contexts"].append(
        {"name": "team", "context": {**config["contexts"][0]["context"], "namespace": "lab"}}
    )
    (plane.folder / "two.kubeconfig").write_text(json.dumps(config))
    return {"KUBECONFIG": str(plane.folder / "two.kubeconfig")}


def test_a_plan_comes_from_the_current_context_and_changes_nothing(lab, control_plane):
    before = control_plane.list("v1", "Pod")
    plan = answer("plan", env=lab)
    assert [(d["job"], d["verdict"], d["evict"]) for d in plan["decisions"]] == [
        ("lab/owner", "claim", ["lab/big"])
    ]
    assert (plan["complete"], plan["state"][0]["cluster"]) == (True, "local")
    assert control_plane.list("v1", "Pod") == before


def test_a_context_gives_its_namespace_and_outranks_the_buses_variable(lab):
    env = {**lab, "BERTH_NATS_URL": f"nats://{HOST}:{free_port()}"}
    assert answer("explain", "owner", "--context", "team", env=env)["decisions"][0]["verdict"] == "claim"


def test_added_objects_are_tried_on_the_live_state(lab, tmp_path):
    smaller = save(tmp_path / "big.json", gpu_pod("big", 4, "speech", nodeName="n1"))
    assert [d["verdict"] for d in answer("plan", "--add", smaller, env=lab)["decisions"]] == ["start"]


def test_the_services_narrow_the_queues_alike(example_bus):
    queues = answer("queues", "-n", "vision", "--nats", example_bus)["queues"]
    assert [queue["name"] for queue in queues] == ["research", "vision"]


def test_a_namespace_narrows_the_queues(lab):
    assert {queue["name"] for queue in answer("queues", "-n", "lab", env=lab)["queues"]} == {
        "speech",
        "vision",
    }


@pytest.mark.parametrize(("namespace", "jobs"), [("vision", 1), ("speech", 1), ("speec", 0)])
def test_a_namespace_keeps_its_own_decisions_and_those_that_evict_its_pods(namespace, jobs):
    decisions = answer("plan", "-f", CLUSTER, "-n", namespace)["decisions"]
    assert [decision["job"] for decision in decisions] == ["vision/train"] * jobs


def test_a_forbidden_kind_marks_the_answer_and_stops_claims(lab, control_plane):
    rules = [{"apiGroups": ["", "berth.dev", "scheduling.k8s.io"], "resources": ["*"], "verbs": ["list"]}]
    plan = answer("plan", "--kubeconfig", control_plane.kubeconfig_with("viewer", rules), status=1)
    assert [decision["verdict"] for decision in plan["decisions"]] == ["wait"]
    assert not plan["complete"]
    assert any("poddisruptionbudgets.policy is forbidden" in text for text in plan["state"][0]["incomplete"])


def test_a_terminal_sees_progress(lab, tmp_path):
    screen, terminal = pty.openpty()
    words = [BERTH, "estimate", "-w", save(tmp_path / "job.json", gpu_pod("p", 2))]
    done = subprocess.run(
        words, stdout=subprocess.PIPE, stderr=terminal, env=environment({**lab, "TERM": "xterm"})
    )
    shown = os.read(screen, 4000)
    os.close(screen)
    os.close(terminal)
    assert (done.returncode, b"reading pods: 2" in shown, b"reading" in done.stdout) == (1, True, False)


def test_an_unknown_context_is_named(lab):
    done = run_berth("queues", "--context", "prood", env=lab)
    assert (done.returncode, done.stdout, "prood" in done.stderr) == (2, "", True)


def test_kubectl_finds_a_plugin():
    done = subprocess.run(
        [Path(BERTH).with_name("kubectl-berth"), "plan", "-h"], capture_output=True, text=True
    )
    assert done.stdout.startswith("usage: kubectl berth plan")


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("berth res", "reserve reservations resume"),
        ("berth serve sync --pro", "--probes"),
        ("berth plan -o y", "yaml"),
    ],
)
def test_bash_completes_commands_flags_and_choices(line, offered):
    script = """eval "$("$0" completion bash)"; COMP_LINE=$1 COMP_POINT=${#1}
        _python_argcomplete "$0"; echo ${COMPREPLY[*]}"""
    done = subprocess.run(["bash", "-c", script, BERTH, line], capture_output=True, text=True)
    assert done.stdout.strip() == offered
