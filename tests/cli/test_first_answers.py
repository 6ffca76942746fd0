"""What a new user asks first: on a cluster with no queues, and of manifests with mistakes in them."""

import pytest
import yaml

from berth.bus.messages import EstimateQuestion, Planned
from berth.core.explain.jobs import explain
from berth.core.explain.plans import decide
from berth.core.explain.unqueued import unqueued_jobs
from berth.core.model.decisions import NO_MEMORY, Memory
from berth.core.queues.proposal import propose
from berth.core.session.cooldowns import with_evictions
from berth.manifests.load import load_cluster, load_workloads
from berth_cli.views import decisions, explanations
from berth_estimator.estimates import estimates
from tests.support.cli import GPU, Launched, answer, berth_queue, save
from tests.support.model import NOW
from tests.support.servers import run_berth


def _object(version, kind, name, spec, namespace="work", status=None, **meta):
    metadata = {"name": name, "namespace": namespace, **meta}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec, "status": status or {}}


def _node(name, gpus=8, **labels):
    allocatable = {"cpu": "96", "memory": "768Gi", "pods": "200", GPU: str(gpus)}
    return _object("v1", "Node", name, {}, "", {"allocatable": allocatable}, labels=labels)


def _spec(gpus=1, cpu=0, **spec):
    return {"containers": [{"name": "c", "resources": {"limits": {GPU: gpus, "cpu": cpu}}}], **spec}


def _pod(name, gpus=1, cpu=0, queue="", owner="", namespace="work", labels=None, **spec):
    labels = {"berth.dev/queue": queue} if queue and not labels else labels or {}
    kind, _, parent = owner.partition("/")
    version = "batch/v1" if kind == "Job" else "apps/v1"
    owners = [{"apiVersion": version, "kind": kind, "name": parent, "controller": True}] * bool(owner)
    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    status = running if "nodeName" in spec else {}
    spec = _spec(gpus, cpu, **spec)
    return _object("v1", "Pod", name, spec, namespace, status, labels=labels, ownerReferences=owners)


def _job(name="train", labels=None, **spec):
    return _object("batch/v1", "Job", name, {"template": {"spec": _spec(2)}, **spec}, labels=labels or {})


@pytest.fixture
def state(tmp_path):
    return lambda *objects: load_cluster([save(tmp_path / "state.json", *objects)]).cluster


@pytest.fixture
def estimate(tmp_path, state):
    def ask(workload, *objects):
        question = EstimateQuestion(tuple(load_workloads([save(tmp_path / "w.json", workload)])))
        [[found]] = estimates(state(*objects), question, NOW)
        return found.sets, {reason.code: reason.message for reason in found.reasons}

    return ask


def _text(lines):
    return "\n".join(line.text for line in lines)


def _why(cluster, name, memory=NO_MEMORY):
    return _text(explanations.show(name, explain(cluster, name, NOW, memory), [], None))


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"nodeSelector": {"model": "h10"}}, "model=h10"),
        ({"gpus": 16}, "too large even for empty nodes"),
        ({"gpus": 4}, f"No node has 4 {GPU} free (the most is 2, on n0)"),
        ({"schedulingGates": [{"name": "example.com/wait"}]}, "gate example.com/wait"),
    ],
)
def test_a_pod_in_no_queue_learns_why_it_waits(state, spec, words):
    cluster = state(_node("n0", model="h100"), _pod("run", 6, nodeName="n0"), _pod("p", priority=9, **spec))
    [decision] = explain(cluster, "work/p", NOW, NO_MEMORY).decisions
    assert (decision.verdict, decision.queue, decision.evict) == ("wait", "", ())
    assert [words in reason.message for reason in decision.reasons] == [True]


def test_a_job_in_no_queue_learns_of_the_quota_that_keeps_its_pods_from_being_made(state):
    hard = {"hard": {f"requests.{GPU}": "1"}}
    quota = _object("v1", "ResourceQuota", "small", hard, status={**hard, "used": {f"requests.{GPU}": "0"}})
    job = _job(parallelism=2, completions=2, completionMode="Indexed")
    text = _why(state(_node("n0"), quota, job), "work/train")
    assert "Its pods cannot be created" in text and "small" in text


def test_jobs_in_no_queue_do_not_count_on_the_same_room(state):
    pods = [_pod(f"p{i}", 4, labels={"berth.dev/preemptible": "false"}) for i in range(3)]
    cluster = state(_node("n0"), berth_queue("a", guarantee={GPU: 8}, deserved={GPU: 8}), *pods)
    found = unqueued_jobs(cluster, NOW)
    assert [d.verdict for d in found] == ["start", "start", "wait"]
    assert "on n0 would go to work/p0, work/p1 first" in found[-1].reasons[0].message


def test_plan_sums_up_the_jobs_in_no_queue(tmp_path):
    typos = (_pod(f"typo-{i}", nodeSelector={"model": "h10"}) for i in range(5))
    path = save(tmp_path / "state.json", _node("n0"), _pod("fine"), *typos)
    done = run_berth("plan", "-f", path)
    assert done.returncode == 1
    assert done.stdout.startswith("6 pending jobs in no queue: 5 cannot start, 1 can.")
    assert done.stdout.count("model=h10") == 1


def test_the_services_tell_of_jobs_in_no_queue(tmp_path):
    path = save(tmp_path / "state.json", _node("n0"), _pod("typo", nodeSelector={"model": "h10"}))
    with Launched(tmp_path, "up", "-f", path) as up:
        plan = answer("plan", "--nats", up.url(), status=1)
    assert (plan["decisions"], [d["job"] for d in plan["unqueuedJobs"]]) == ([], ["work/typo"])


def _racked():
    places = (("H100", "b1", "r1"), ("H100", "b1", "r2"), ("A100_80GB", "b2", "r1"))
    return [
        _node(f"n{i}", **{"nvidia.com/gpu.product": model, "example.com/block": block, "rack": rack})
        for i, (model, block, rack) in enumerate(places)
    ]


def test_init_proposes_a_valid_tree_and_says_whom_it_would_evict(tmp_path):
    hogs = (_pod(f"hog-{i}", 8, owner="ReplicaSet/hog", namespace="ml", nodeName=f"n{i}") for i in range(3))
    late = _pod("late", 8, owner="ReplicaSet/late", namespace="web")
    system = _pod("dns", 0, 1, namespace="kube-system", nodeName="n0")
    path = save(tmp_path / "state.json", *_racked(), *hogs, late, system)
    done = run_berth("init", "-f", path)
    tree, ml, web = yaml.safe_load_all(done.stdout)
    assert tree["spec"]["topology"] == ["example.com/block", "rack"]
    assert [flavor["name"] for flavor in tree["spec"]["flavors"]] == ["a100-80gb", "h100"]
    assert [q["metadata"]["name"] for q in (ml, web) if "mode" not in q["spec"]] == ["ml", "web"]
    assert "# 1 job: 1 claiming; 1 pod must leave." in done.stdout
    (proposed := tmp_path / "queues.yaml").write_text(done.stdout)
    loaded = load_cluster([path, proposed])
    plan = decide(loaded.cluster, NOW)
    assert (loaded.warnings, plan.accounts.problems) == ([], ())
    assert [(d.job, d.queue, d.verdict) for d in plan.decisions] == [("web/late", "web", "claim")]
    assert run_berth("init", "-f", path, "-f", proposed).returncode == 1


def test_what_one_namespace_does_not_need_goes_to_another(state):
    pods = _pod("a", 1, namespace="a", nodeName="n0"), _pod("b", 7, namespace="b", nodeName="n0")
    tree, queues, _ = propose(state(_node("n0"), *pods))
    assert (tree.flavors, tree.topology, [q.deserved[GPU] for q in queues]) == ((), (), [1, 7])


_TEMPLATE = {"spec": _spec()}
_RAY_WORKERS = [{"groupName": "w", "replica": 4, "template": _TEMPLATE}]


@pytest.mark.parametrize(
    ("workload", "warning"),
    [
        (_job(paralelism=2), "spec.paralelism: unknown field; did you mean parallelism?"),
        (
            _job(template={"spec": {"containers": [{"resource": {}}]}}),
            "spec.template.spec.containers[0].resource: unknown field; did you mean resources?",
        ),
        (_job(nodeSelector={}), "spec.nodeSelector: unknown field"),
        (_pod("p", nodeselector={}), "spec.nodeselector: unknown field; did you mean nodeSelector?"),
        (
            _object("apps/v1", "Deployment", "d", {"template": _TEMPLATE}, lables={}),
            "metadata.lables: unknown field; did you mean labels?",
        ),
        (
            _object(
                "ray.io/v1",
                "RayCluster",
                "r",
                {"headGroupSpec": {"template": _TEMPLATE}, "workerGroupSpecs": _RAY_WORKERS},
            ),
            "spec.workerGroupSpecs[0].replica: unknown field; did you mean replicas?",
        ),
        (
            _object(
                "kubeflow.org/v1",
                "PyTorchJob",
                "t",
                {"pytorchReplicaSpecs": {"Worker": {"replcias": 4, "template": _TEMPLATE}}},
            ),
            "spec.pytorchReplicaSpecs.Worker.replcias: unknown field; did you mean replicas?",
        ),
    ],
)
def test_an_unknown_field_is_named(tmp_path, workload, warning):
    path, warnings = save(tmp_path / "w.json", workload), []
    load_workloads([path], warnings=warnings)
    assert [warning in each for each in warnings] == [True]


def test_fields_that_berth_does_not_read_get_no_warning(tmp_path):
    template = {"spec": {"containers": [{"image": "app", "env": [{"name": "A"}]}], "restartPolicy": "Never"}}
    job = _job(backoffLimit=0, ttlSecondsAfterFinished=60, template=template)
    assert load_cluster([save(tmp_path / "w.json", job)]).warnings == []


def test_an_estimate_says_what_one_set_is(estimate):
    sets, said = estimate(_job(parallelism=2), _node("n0"))
    assert (sets, said["one-set"]) == (2, f"one set is 2 main pods (2 {GPU} each)")
    free = _job(template={"spec": {"containers": [{"name": "c"}]}})
    assert estimate(free, _node("n0"))[1]["one-set"] == "one set is 1 main pod (no requests)"


@pytest.mark.parametrize(
    "workload",
    [
        _job(labels={"berth.dev/queue": "llm"}),
        _job(template={"metadata": {"labels": {"berth.dev/queue": "llm"}}, "spec": _spec(2)}),
        _pod("p", 2, queue="llm"),
        _object(
            "batch.volcano.sh/v1alpha1",
            "Job",
            "v",
            {"queue": "llm", "tasks": [{"replicas": 1, "template": {"spec": _spec(2)}}]},
        ),
    ],
)
def test_an_estimate_keeps_to_the_workloads_own_queue(estimate, workload):
    sets, said = estimate(workload, _node("n0"), berth_queue("llm", max={GPU: 2}))
    assert sets == 1 and "llm" in said["over-max"] and "llm" in said["own-queue"]
    sets, said = estimate(workload, _node("n0"))
    assert sets == 4 and "llm" in said["queue-not-applied"]


@pytest.mark.parametrize("limits", [{}, {"cpu": 64, GPU: 8}, {"cpu": 32, GPU: 4}])
def test_gpus_are_blamed_before_cpu(state, limits):
    pods = _pod("run", 8, 64, "a", nodeName="n0"), _pod("next", 8, 64, "a")
    [decision] = decide(state(_node("n0"), berth_queue("a", max=limits), *pods), NOW).decisions
    assert decision.reasons[0].figures["resource"] == GPU


def _contested(*others, needed):
    queues = berth_queue("a", deserved={GPU: 0}), berth_queue("b", deserved={GPU: needed})
    return *queues, *others, _pod("own", needed, queue="b")


def test_a_budget_that_allows_too_few_evictions_is_named(state):
    spec = {"selector": {"matchLabels": {"app": "serve"}}}
    budget = _object("policy/v1", "PodDisruptionBudget", "serve", spec, status={"disruptionsAllowed": 1})
    labels = {"berth.dev/queue": "a", "app": "serve"}
    pods = (_pod(f"serve-{i}", labels=labels, nodeName="n0") for i in range(3))
    why = explain(state(*_contested(_node("n0", 3), budget, *pods, needed=2)), "work/own", NOW, NO_MEMORY)
    assert "budget work/serve allows only 1 eviction" in why.decisions[0].reasons[1].message
    assert "relax-budget" in [remedy.code for remedy in why.remedies]


def test_a_plain_job_is_found_by_its_name(state):
    pods = [_pod(f"ppo-{i}", 4, queue="a", owner="Job/ppo") for i in range(3)]
    cluster = state(_node("n0"), berth_queue("a"), *pods, _job("done", suspend=True))
    for name in ("work/ppo", "Job/work/ppo"):
        text = _why(cluster, name)
        assert "Job/work/ppo has 3 jobs that are scheduled one by one: 1 waiting, 2 starting." in text
        assert "Job work/ppo-2 waits." in text
    with pytest.raises(LookupError, match="Job/work/done has no pod that runs or waits"):
        _why(cluster, "work/done")
    with pytest.raises(LookupError, match=r"named default/done .*; did you mean Job/work/done\?"):
        _why(cluster, "default/done")


@pytest.mark.parametrize("command", ["explain", "forecast"])
def test_a_job_may_be_named_as_for_kubectl(tmp_path, command):
    pods = _pod("ppo-0", queue="a", owner="Job/ppo"), _pod("sac", queue="a", namespace="job")
    path = save(tmp_path / "state.json", _node("n0"), berth_queue("a"), *pods, _job("idle"))
    for name, job in {"job/ppo": "work/ppo-0", "pod/ppo-0": "work/ppo-0", "job/sac": "job/sac"}.items():
        found = answer(command, name, "-n", "work", "-f", path)
        assert found.get("forecasts", [found])[0]["job"] == job
    done = run_berth(command, "job/idle", "-n", "work", "-f", path)
    assert done.returncode == 2 and "Job/work/idle has no pod that runs or waits" in done.stderr


def test_a_job_without_pods_is_told_what_its_quotas_have_left(state):
    hard, used = {f"requests.{GPU}": "8", "pods": "10"}, {f"requests.{GPU}": "7", "pods": "1"}
    hard["services.nodeports"] = used["services.nodeports"] = "0"
    quota = _object("v1", "ResourceQuota", "team", {"hard": hard}, status={"hard": hard, "used": used})
    with pytest.raises(LookupError, match=f"has left 1 of 8 requests.{GPU} in team, 9 of 10 pods in team"):
        _why(state(_node("n0"), quota, _job()), "work/train")


@pytest.mark.parametrize("gang", [True, False])
def test_many_victims_take_few_lines(state, gang):
    labels = {"berth.dev/queue": "a"} | ({"scheduling.x-k8s.io/pod-group": "g"} if gang else {})
    group = _object("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", {"minMember": 2})
    pods = (_pod(f"w-{i}", labels=labels, nodeName="n0") for i in range(40))
    cluster = state(*_contested(_node("n0", 40), group, *pods, needed=40))
    plan = decide(cluster, NOW)
    text = _text(decisions.show(Planned(plan.accounts, plan.decisions)))
    assert ("Job work/g leaves whole (40 pods)" if gang else "Likewise 37 more jobs (37 pods).") in text
    assert len(text.splitlines()) < 15 and "and 37 more (-o json lists all)" in text


def test_the_replacement_of_an_evicted_pod_learns_who_took_its_room(state):
    cluster = state(_node("n0", 0), berth_queue("a"), _pod("web-2", queue="a", owner="ReplicaSet/web"))
    evictors = with_evictions({}, [(["Job/work/urgent"], ["ReplicaSet/work/web"])], NOW - 60)
    last = explain(cluster, "work/web", NOW, Memory(evictors=evictors)).last_eviction
    assert last.figures == {"claimant": "Job/work/urgent", "time": NOW - 60}
    assert last.message in _why(cluster, "work/web", Memory(evictors=evictors))
