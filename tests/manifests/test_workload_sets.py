"""What one set of each kind of workload is."""

import pytest

from berth.core.model.constraints import Toleration
from berth.core.model.selectors import selecting
from berth.core.model.workloads import Storage
from berth.manifests.errors import InputError
from tests.support.workloads import an, container, replicas, sizes, template, workload_of

CORE = "1 cpu"
RAY_WORKER = "1 cpu, 256Mi memory"
HEAD = {"headGroupSpec": {"template": template()}}
RAY = {**HEAD, "workerGroupSpecs": [replicas(2, groupName="w")]}
MPI = {"mpiReplicaSpecs": {"Launcher": {"template": template()}, "Worker": replicas(2)}}
CLAIM = {"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "1Gi"}}}}


def ray_group(**fields):
    return an(
        "RayCluster", {**HEAD, "workerGroupSpecs": [{"groupName": "w", "template": template(), **fields}]}
    )


def job_set(**metadata):
    jobs = [
        {"name": "a", "template": {"spec": {"template": template()}}},
        {"name": "b", "replicas": 3, "template": {"spec": {"parallelism": 2, "template": template(2)}}},
    ]
    return an("JobSet", {"replicatedJobs": jobs}, **metadata)


def leader_worker(groups=1, **fields):
    group = {"workerTemplate": template(), **fields}
    return an("LeaderWorkerSet", {"replicas": groups, "leaderWorkerTemplate": group})


SETS = {
    "pod": (an("Pod", template()["spec"]), [(1, CORE)]),
    "deployment-default": (an("Deployment", {"template": template()}), [(1, CORE)]),
    "deployment-scaled-to-zero": (an("Deployment", replicas(0)), []),
    "stateful-set": (an("StatefulSet", replicas(3)), [(3, CORE)]),
    "job-parallelism": (an("Job", {"parallelism": 3, "completions": 9, "template": template()}), [(3, CORE)]),
    "job-completions": (an("Job", {"parallelism": 9, "completions": 2, "template": template()}), [(2, CORE)]),
    "job-serial": (an("Job", {"completions": 9, "template": template()}), [(1, CORE)]),
    "cron-job": (an("CronJob", {"jobTemplate": {"spec": {"template": template()}}}), [(1, CORE)]),
    "job-set": (job_set(), [(1, CORE), (6, "2 cpu")]),
    "leader-counts-in-size": (
        leader_worker(2, size=4, leaderTemplate=template(2)),
        [(2, "2 cpu"), (6, CORE)],
    ),
    "leader-alone": (leader_worker(), [(1, CORE)]),
    "volcano-replicas-not-minimum": (an("VolcanoJob", {"tasks": [replicas(4, minAvailable=1)]}), [(4, CORE)]),
    "pytorch-waits-for-master": (
        an(
            "PyTorchJob", {"pytorchReplicaSpecs": {"Worker": replicas(3), "master": {"template": template()}}}
        ),
        [(1, CORE), (3, "1 cpu, 10Mi memory")],
    ),
    "pytorch-without-master": (
        an("PyTorchJob", {"pytorchReplicaSpecs": {"Worker": replicas(3)}}),
        [(3, CORE)],
    ),
    "tensorflow": (
        an("TFJob", {"tfReplicaSpecs": {"PS": replicas(2), "Worker": {"template": template()}}}),
        [(2, CORE), (1, CORE)],
    ),
    "mpi": (an("MPIJob", MPI), [(1, CORE), (2, CORE)]),
    "mpi-workers-default-to-none": (
        an("MPIJob", {"mpiReplicaSpecs": {"Worker": {"template": template()}}}),
        [],
    ),
    "mpi-v1": (
        an("MPIJob", MPI) | {"apiVersion": "kubeflow.org/v1"},
        [(1, "1 cpu, 5Gi ephemeral-storage, 512Mi memory"), (2, CORE)],
    ),
    "ray-hosts": (ray_group(replicas=2, numOfHosts=4), [(1, CORE), (8, RAY_WORKER)]),
    "ray-raised-to-minimum": (ray_group(minReplicas=3), [(1, CORE), (3, RAY_WORKER)]),
    "ray-cut-to-maximum": (ray_group(replicas=9, maxReplicas=2), [(1, CORE), (2, RAY_WORKER)]),
    "ray-suspended-group": (ray_group(replicas=9, suspend=True), [(1, CORE)]),
    "ray-autoscaler": (
        an("RayCluster", {**HEAD, "enableInTreeAutoscaling": True}),
        [(1, "1500m cpu, 512Mi memory")],
    ),
    "ray-own-autoscaler": (
        an(
            "RayCluster",
            {
                **HEAD,
                "enableInTreeAutoscaling": True,
                "autoscalerOptions": {"resources": {"limits": {"cpu": 2}}},
            },
        ),
        [(1, "3 cpu")],
    ),
    "ray-service": (an("RayService", {"rayClusterConfig": RAY}), [(1, CORE), (2, RAY_WORKER)]),
    "ray-job": (an("RayJob", {"rayClusterSpec": HEAD}), [(1, CORE), (1, "500m cpu, 200Mi memory")]),
    "ray-job-http": (an("RayJob", {"rayClusterSpec": HEAD, "submissionMode": "HTTPMode"}), [(1, CORE)]),
    "ray-job-sidecar": (
        an("RayJob", {"rayClusterSpec": HEAD, "submissionMode": "SidecarMode"}),
        [(1, "1500m cpu, 200Mi memory")],
    ),
    "ray-job-on-another-cluster": (
        an("RayJob", {"clusterSelector": {"ray.io/cluster": "c"}, "submitterPodTemplate": template(2)}),
        [(1, "2 cpu")],
    ),
    "component-set": (
        an("ComponentSet", {"components": [{"name": "a", "requests": {"cpu": 0.5}}, replicas(2, name="b")]}),
        [(1, "500m cpu"), (2, CORE)],
    ),
    "bare-components": ({"components": [{"name": "a", "replicas": 2, "requests": {"cpu": 1}}]}, [(2, CORE)]),
}


@pytest.mark.parametrize(("document", "expected"), SETS.values(), ids=SETS)
def test_a_set_is_the_pods_that_the_operator_creates(tmp_path, document, expected):
    assert list(sizes(workload_of(tmp_path, document)).values()) == expected


def test_other_kinds_are_skipped_unless_there_is_no_workload(tmp_path):
    assert workload_of(tmp_path, an("Service"), an("Deployment", replicas(2))).kind == "Deployment"
    with pytest.raises(InputError, match="workload"):
        workload_of(tmp_path, an("Service"))


@pytest.mark.parametrize(
    "document",
    [
        an("StatefulSet", replicas(2, volumeClaimTemplates=[CLAIM])),
        leader_worker(volumeClaimTemplates=[CLAIM]),
    ],
)
def test_each_replica_claims_its_own_storage(tmp_path, document):
    assert workload_of(tmp_path, document).components[0].storage == (Storage("data", 1 << 30),)


def test_a_set_counts_the_objects_that_it_makes(tmp_path):
    assert workload_of(tmp_path, job_set()).objects == {
        "count/jobsets.jobset.x-k8s.io": 1,
        "count/jobs.batch": 4,
    }


def test_exclusive_topology_is_named_as_not_modelled(tmp_path):
    workload = workload_of(
        tmp_path, job_set(annotations={"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"})
    )
    assert workload.components[0].constraints.unmodelled == ("exclusive use of one rack by each job",)


def test_a_volcano_job_passes_its_class_and_volumes_to_its_pods(tmp_path):
    tasks = [replicas(1), {"replicas": 1, "template": template(priorityClassName="own")}]
    spec = {"tasks": tasks, "priorityClassName": "high", "volumes": [{"volumeClaimName": "data"}]}
    found = workload_of(tmp_path, an("VolcanoJob", spec)).components
    assert [(c.name, c.priority_class, c.constraints.volume_claims) for c in found] == [
        ("default0", "high", ("data",)),
        ("default1", "own", ("data",)),
    ]


def test_a_listed_component_has_its_constraints_and_a_limit_for_each_device(tmp_path):
    written = {
        "name": "a",
        "requests": {"nvidia.com/gpu": 2},
        "nodeSelector": {"pool": "gpu"},
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
    }
    (component,) = workload_of(tmp_path, {"components": [written]}).components
    assert component.sizing.limits() == {"nvidia.com/gpu": 2}
    assert component.constraints.node_selector == selecting({"pool": "gpu"})
    assert component.constraints.tolerations == (Toleration("gpu", "Exists"),)


def listed(*components):
    return an("ComponentSet", {"components": list(components)})


REFUSED = {
    "negative": (an("Deployment", replicas(-1)), "spec.replicas"),
    "huge": (an("Deployment", replicas(2_000_000)), "1,000,000"),
    "huge-product": (ray_group(replicas=2000, numOfHosts=2000), "spec.workerGroupSpecs[0]"),
    "too-many-groups": (leader_worker(20_000), "10,000"),
    "too-many-components": (listed(*({"name": f"c{i}"} for i in range(257))), "up to 256"),
    "no-template": (an("Deployment", {"replicas": 1}), "template"),
    "no-pods": (an("PyTorchJob", {}), "no pods"),
    "quantity": (
        an("VolcanoJob", {"tasks": [{"replicas": 1, "template": template("lots")}]}),
        "spec.tasks[0].template.spec.containers[0].resources.requests.cpu",
    ),
    "minimum-above-replicas": (
        an("VolcanoJob", {"minAvailable": 3, "tasks": [replicas(2)]}),
        "spec.minAvailable",
    ),
    "unknown-role": (an("TFJob", {"tfReplicaSpecs": {"Wroker": replicas(1)}}), "spec.tfReplicaSpecs.Wroker"),
    "ray-bounds": (ray_group(minReplicas=3, maxReplicas=2), "spec.workerGroupSpecs[0].minReplicas"),
    "twins": (listed({"name": "a"}, {"name": "a"}), "named 'a'"),
    "misspelt": (listed({"name": "a", "replica": 2}), "did you mean replicas"),
    "two-sizes": (
        listed({"name": "a", "requests": {"cpu": 1}, "template": {"spec": {"containers": [container()]}}}),
        "spec.components[0]",
    ),
}


@pytest.mark.parametrize(("document", "phrase"), REFUSED.values(), ids=REFUSED)
def test_an_error_names_the_file_the_object_and_the_field(tmp_path, document, phrase):
    with pytest.raises(InputError) as error:
        workload_of(tmp_path, document)
    for part in ("input.yaml", f"{document['kind']} work/x", phrase):
        assert part in str(error.value)
