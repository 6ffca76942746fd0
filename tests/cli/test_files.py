"""The commands' answers from files."""

import pytest
import yaml

from tests.support.cli import CLUSTER, GPU, WORKLOAD, answer, berth_queue, gpu_pod, save
from tests.support.servers import run_berth

ESTIMATE = ("estimate", "-f", CLUSTER, "--workload", WORKLOAD)
VICTIMS = ["speech/sweep-1", "speech/sweep-2"]


def test_an_estimate_has_its_count_bound_and_placement():
    (estimate,) = answer(*ESTIMATE, "--placement")["estimates"]
    assert (estimate["workload"], estimate["cluster"]) == ("vision/finetune", "default")
    assert (estimate["sets"], estimate["upperBound"], estimate["exact"]) == (1, 1, True)
    workers = {entry["node"]: entry["replicas"].get("worker") for entry in estimate["placement"]}
    assert (workers["gpu-1"], workers["gpu-3"]) == (1, 1)
    assert GPU in estimate["reasons"][0]["message"]


@pytest.mark.parametrize(
    ("flags", "sets"),
    [
        pytest.param(["--add-nodes", "gpu-2=3"], 7, id="more-nodes"),
        pytest.param(["--remove-nodes", "topology.kubernetes.io/zone in (b, c)"], 0, id="fewer-nodes"),
        pytest.param(
            ["--add-nodes=gpu-2=1", "--remove-nodes=kubernetes.io/hostname=gpu-3"], 2, id="swap-a-node"
        ),
        pytest.param(["--assume", WORKLOAD], 0, id="assumed"),
    ],
)
def test_what_if(flags, sets):
    assert answer(*ESTIMATE, *flags, status=0 if sets else 1)["estimates"][0]["sets"] == sets


def test_a_queue_learns_what_it_could_reclaim(tmp_path):
    job = save(tmp_path / "job.json", gpu_pod("wide", 4))
    (estimate,) = answer("estimate", "-f", CLUSTER, "-w", job, "--queue", "vision", status=1)["estimates"]
    assert (estimate["sets"], estimate["reclaimableSets"]) == (0, 2)


def test_one_workload_that_does_not_fit_is_a_no(tmp_path):
    jobs = save(tmp_path / "jobs.json", gpu_pod("small", 1), gpu_pod("large", 9))
    estimates = answer("estimate", "-f", CLUSTER, "-w", jobs, status=1)["estimates"]
    assert {e["workload"]: e["sets"] for e in estimates} == {"lab/small": 4, "lab/large": 0}


def test_shares_are_exact_quantities(tmp_path):
    room = {"cpu": "7", "memory": "1001", "pods": "9"}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}, "status": {"allocatable": room}}
    pods = [gpu_pod(name, 0, name) for name in "ab"]
    for pod in pods:
        pod["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "6", "memory": "900"}}
    state = save(tmp_path / "s.json", node, berth_queue("a", deserved={"cpu": "0"}), berth_queue("b"), *pods)
    a, b = answer("queues", "-f", state)["queues"]
    assert (a["share"]["cpu"], a["share"]["memory"], b["share"]["memory"]) == ("3500m", "501", "500")
    assert "cpu" not in answer("queues", "-f", state, "--fairness", "off")["queues"][0]["share"]


def test_the_queue_table_draws_the_tree():
    rows = [line.split() for line in run_berth("queues", "-f", CLUSTER).stdout.splitlines()]
    start = next(i for i, row in enumerate(rows) if row[:1] == [GPU])
    assert [row[:-1] for row in rows[start : start + 5]] == [
        [GPU, "(24)", "USED", "SHARE", "DESERVED", "BORROWED", "LENT"],
        ["├─", "research", "16", "20", "16", "-", "-"],
        ["│", "├─", "speech", "16", "12", "8", "8", "-"],
        ["│", "└─", "vision", "0", "8", "8", "-", "8"],
        ["└─", "serving", "4", "4", "8", "-", "-"],
    ]


def test_a_plan_carries_decisions_and_queues():
    plan = answer("plan", "-f", CLUSTER)
    (claim,) = plan["decisions"]
    assert (claim["job"], claim["verdict"], sorted(claim["evict"])) == ("vision/train", "claim", VICTIMS)
    assert sorted(claim["placement"].values()) == ["gpu-1", "gpu-3"]
    assert plan["queues"] == answer("queues", "-f", CLUSTER)["queues"]


def test_a_job_that_cannot_start_is_a_no(tmp_path):
    done = run_berth("plan", "-f", CLUSTER, "-f", save(tmp_path / "job.json", gpu_pod("huge", 9)))
    assert done.returncode == 1
    assert done.stdout.startswith("2 jobs: 1 claiming, 1 rejected; 2 pods must leave.\n")


def test_add_shows_what_a_changed_queue_would_alter(tmp_path):
    change = save(tmp_path / "q.json", berth_queue("speech", parent="research", deserved={GPU: "16"}))
    difference = answer("plan", "-f", CLUSTER, "--add", change, status=1)["difference"]
    (job,) = difference["jobs"]
    assert [job[side][0]["verdict"] for side in ("before", "after")] == ["claim", "wait"]
    speech = next(queue for queue in difference["queues"] if queue["name"] == "speech")
    assert [speech[side]["deserved"] for side in ("before", "after")] == [{GPU: "8"}, {GPU: "16"}]
    assert f"deserved of {GPU}: 8 -> 16" in run_berth("plan", "-f", CLUSTER, "--add", change).stdout


@pytest.mark.parametrize(
    ("job", "headline"),
    [
        (["vision/train"], "Job vision/train claims room."),
        (["sweep-1", "-n", "speech"], "Job speech/sweep-1 must make room for vision/train, of queue vision."),
        (["PodGroup/speech/asr"], "Job speech/asr is running."),
    ],
)
def test_explain_leads_with_the_answer(job, headline):
    done = run_berth("explain", *job, "-f", CLUSTER)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, headline)


def test_explain_gives_a_waiting_job_its_checks_and_levels(tmp_path):
    job = save(tmp_path / "job.json", gpu_pod("late", 8, "speech"))
    why = answer("explain", "lab/late", "-f", CLUSTER, "-f", job, status=1)
    assert [level["name"] for level in why["levels"]][:2] == ["speech", "research"]
    assert why["levels"][0]["deserved"] == {GPU: "8"}
    failed = next(check for check in why["checks"] if not check["passed"])
    table = run_berth("explain", "lab/late", "-f", CLUSTER, "-f", job).stdout
    assert f"FAIL  {failed['rule']}  {failed['reason']['message']}" in table


def test_check_names_each_problem(tmp_path):
    assert answer("check", "-f", CLUSTER)["problems"] == []
    broken = save(tmp_path / "q.json", berth_queue("orphan", parent="nowhere"))
    (problem,) = answer("check", "-f", CLUSTER, "-f", broken, status=1)["problems"]
    assert "orphan" in problem["message"] and "nowhere" in problem["message"]
    for command in ("check", "queues", "plan"):
        assert problem["message"] in run_berth(command, "-f", CLUSTER, "-f", broken).stdout


def test_convert_writes_berth_queues_and_warns_of_losses(tmp_path):
    queue = berth_queue("a", deserved={"cpu": "3"}, capability={"cpu": "5"}, priority=7)
    source = save(tmp_path / "q.json", {**queue, "apiVersion": "scheduling.volcano.sh/v1beta1"})
    done = run_berth("convert", "-f", source)
    converted = next(obj for obj in yaml.safe_load_all(done.stdout) if obj["kind"] == "Queue")
    assert converted["apiVersion"].startswith("berth.dev/")
    assert (converted["spec"]["deserved"], converted["spec"]["max"]) == ({"cpu": "3"}, {"cpu": "5"})
    assert "priority" in done.stderr
    assert converted in answer("convert", "-f", source)["items"]
