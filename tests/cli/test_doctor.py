"""`berth doctor` against real servers, healthy and not."""

import json

import pytest
import yaml

from berth.bus.tasks import cancel
from berth.client import BusSettings
from berth.kubernetes.api import open_api
from berth_cli.doctor import rivals, services
from tests.support.cli import answer
from tests.support.kubernetes import manifest
from tests.support.servers import HOST, ROOT, free_port, run_berth
from tests.support.stack import Local, borrowed


def unwell(report):
    return {f["check"]: f["message"] for f in report["findings"] if f["status"] in ("warning", "failed")}


def test_a_healthy_installation(example_bus, control_plane, jaeger):
    env = {"KUBECONFIG": str(control_plane.kubeconfig), **jaeger.exporter}
    report = answer("doctor", "--nats", example_bus, "--act", "--write-status", env=env)
    assert report["healthy"] and {finding["status"] for finding in report["findings"]} == {"ok"}
    checks = {finding["check"] for finding in report["findings"]}
    assert {
        "bus",
        "default: state",
        "default: arbiter",
        "default: forecaster",
        "default: sessions",
        "default: usage history",
        "RBAC to act",
        "RBAC to write status",
        "traces",
    } <= checks


def test_servers_that_are_down_are_each_reported_with_what_to_do(control_plane, tmp_path):
    config = json.loads(control_plane.kubeconfig.read_text())
    config["clusters"][0]["cluster"]["server"] = f"https://{HOST}:{free_port()}"
    (tmp_path / "config").write_text(json.dumps(config))
    env = {
        "KUBECONFIG": str(tmp_path / "config"),
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{HOST}:{free_port()}",
    }
    done = run_berth(
        "doctor", "--nats", f"nats://me:hunter2@{HOST}:{free_port()}", "--timeout", "1s", env=env
    )
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "3 checks: 3 failed, 0 warnings, 0 skipped.")
    assert done.stdout.count("Check that") == 3 and "hunter2" not in done.stdout + done.stderr


async def test_the_service_that_is_down_is_the_one_named(nats_server, tmp_path):
    async def failed():
        findings = await services.examine(local.settings, None, 1)
        return [finding.check for finding in findings if finding.status == "failed"]

    async with Local(BusSettings(nats_server.url), tmp_path) as local:
        assert await failed() == ["bus"]
        tasks = await local.up(borrowed())
        findings = await services.examine(local.settings, None, 1)
        assert [f.status for f in findings if f.check == "default: forecaster"] == ["skipped"]
        await cancel([tasks["sync"]])
        assert await failed() == ["default: state"]
        await cancel([tasks["estimator"]])
        assert await failed() == ["default: state", "default: estimator"]


def test_missing_rights_are_named(control_plane):
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "get"]}]
    words = ("doctor", "--kubeconfig", control_plane.kubeconfig_with("lister", rules))
    assert unwell(answer(*words, status=1))["RBAC to read"].startswith("This user may not watch nodes, pods,")
    lacking = unwell(answer(*words, "--act", status=1))["RBAC to act"]
    assert "create pods/eviction, events" in lacking and "get" not in lacking and "queues" not in lacking
    lacking = unwell(answer(*words, "--write-status", status=1))["RBAC to write status"]
    assert lacking == "This user may not patch queues.berth.dev/status, queuetrees.berth.dev/status."


def config_map(name, text):
    return manifest("v1", "ConfigMap", name, data={"settings": text})


def volcano(text):
    return config_map("volcano-scheduler-configmap", text)


def koordinator(**profile):
    return config_map("koord-scheduler-config", yaml.safe_dump({"profiles": [profile]}))


def kai(text):
    return config_map("kai-scheduler-default", text)


def priority_class(value, **fields):
    return manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=value, **fields)


def cluster_queue(**preemption):
    return manifest("kueue.x-k8s.io/v1beta1", "ClusterQueue", "team", spec={"preemption": preemption})


WITH_BERTH = yaml.safe_load((ROOT / "deploy/schedulers/volcano.yaml").read_text())["data"][
    "volcano-scheduler.conf"
]
QUOTA_PLUGIN = {"enabled": [{"name": "ElasticQuota"}]}
RIVALS = {
    "class": ("kube-scheduler", priority_class(9), "PriorityClass urgent"),
    "class-that-never-preempts": ("kube-scheduler", priority_class(9, preemptionPolicy="Never"), ""),
    "only-class": ("kube-scheduler", priority_class(9, globalDefault=True), ""),
    "reclaim": ("Volcano", volcano("actions: allocate, reclaim"), "reclaim action"),
    "allocate": ("Volcano", volcano("actions: enqueue, allocate"), ""),
    "berths-extender": ("Volcano", volcano(WITH_BERTH), ""),
    "malformed": ("Volcano", volcano("actions: ["), "cannot be read"),
    "no-such-date": ("Volcano", volcano("since: 2026-13-45"), "cannot be read"),
    "not-found": ("Volcano", config_map("other", ""), "no ConfigMap"),
    "cohort": ("Kueue", cluster_queue(reclaimWithinCohort="Any"), "ClusterQueue team"),
    "never": ("Kueue", cluster_queue(withinClusterQueue="Never"), ""),
    "quota": ("Koordinator", koordinator(plugins={"postFilter": QUOTA_PLUGIN}), "within a quota"),
    "monitor": ("Koordinator", koordinator(pluginConfig=[{"args": {"monitorAllQuotas": True}}]), "borrowers"),
    "kai-reclaim": ("KAI", kai("actions: allocate, reclaim"), "reclaim action"),
    "kai-defaults": ("KAI", kai("tiers: []"), "consolidation action"),
    "kai-allocate": ("KAI", kai("actions: allocate"), ""),
    "filter": ("Koordinator", koordinator(plugins={"preFilter": QUOTA_PLUGIN}), ""),
}


@pytest.fixture(scope="module")
def crowded(control_plane):
    control_plane.install_volcano()
    control_plane.install_crd("kueue.x-k8s.io/v1beta1", "ClusterQueue", "clusterqueues", "Cluster")
    control_plane.install_crd("slo.koordinator.sh/v1alpha1", "NodeMetric", "nodemetrics", "Cluster")
    control_plane.install_crd("scheduling.run.ai/v2", "Queue", "queues", "Cluster")
    return control_plane


@pytest.mark.parametrize(("rival", "setting", "words"), RIVALS.values(), ids=RIVALS)
async def test_other_preemptors(crowded, rival, setting, words):
    crowded.create(setting)
    try:
        async with open_api(str(crowded.kubeconfig)) as api:
            findings = await rivals.examine(api, await api.served())
    finally:
        crowded.delete(setting)
    (finding,) = (finding for finding in findings if finding.check == f"preemption by {rival}")
    assert (finding.status, bool(finding.remedy)) == (("warning", True) if words else ("ok", False))
    assert words in finding.message
