"""Spark and Flink, which size their pods by their own units and rules."""

import re

import pytest

from berth.core.model.constraints import Toleration
from berth.core.model.quantities import describe
from berth.core.model.selectors import selecting
from berth.manifests.errors import InputError
from tests.support.workloads import an, container, sizes, workload_of

SPARK = {
    "defaults": ({}, (1, "1 cpu, 1408Mi memory")),
    "jvm-overhead": ({"executor": {"instances": 3, "cores": 2, "memory": "10g"}}, (3, "2 cpu, 11Gi memory")),
    "python-overhead-rounds-down": ({"type": "Python"}, (1, "1 cpu, 1433Mi memory")),
    "factor": ({"memoryOverheadFactor": "0.5", "executor": {"memory": "2G"}}, (1, "1 cpu, 3Gi memory")),
    "bare-overhead-is-mebibytes": ({"executor": {"memoryOverhead": 1024}}, (1, "1 cpu, 2Gi memory")),
    "core-request": ({"executor": {"cores": 4, "coreRequest": "500m"}}, (1, "500m cpu, 1408Mi memory")),
    "field-overrides-conf": (
        {
            "executor": {"cores": 2},
            "sparkConf": {
                "spark.executor.cores": 8,
                "spark.executor.instances": 5,
                "spark.executor.memory": "10g",
            },
        },
        (5, "2 cpu, 11Gi memory"),
    ),
    "python-and-off-heap": (
        {
            "type": "Python",
            "executor": {"memoryOverhead": "1g"},
            "sparkConf": {
                "spark.executor.pyspark.memory": "2048",
                "spark.memory.offHeap.enabled": True,
                "spark.memory.offHeap.size": 1 << 30,
            },
        },
        (1, "1 cpu, 5Gi memory"),
    ),
    "dynamic": (
        {
            "executor": {"instances": 2},
            "dynamicAllocation": {"enabled": True, "initialExecutors": 4, "minExecutors": 3},
        },
        (4, "1 cpu, 1408Mi memory"),
    ),
    "dynamic-from-none": ({"sparkConf": {"spark.dynamicAllocation.enabled": "true"}}, None),
    "gpu-and-sidecar": (
        {"executor": {"gpu": {"name": "nvidia.com/gpu", "quantity": 1}, "sidecars": [container(cpu=1)]}},
        (1, "2 cpu, 1408Mi memory, 1 nvidia.com/gpu"),
    ),
    "device-in-conf": (
        {
            "sparkConf": {
                "spark.executor.resource.gpu.amount": 2,
                "spark.executor.resource.gpu.vendor": "amd.com",
            }
        },
        (1, "2 amd.com/gpu, 1 cpu, 1408Mi memory"),
    ),
    "spark-overrides-the-template": (
        {
            "executor": {
                "template": {"spec": {"containers": [container(cpu=9, **{"ephemeral-storage": "1Gi"})]}}
            }
        },
        (1, "1 cpu, 1Gi ephemeral-storage, 1408Mi memory"),
    ),
}


@pytest.mark.parametrize(("spec", "expected"), SPARK.values(), ids=SPARK)
def test_spark_executors(tmp_path, spec, expected):
    assert sizes(workload_of(tmp_path, an("SparkApplication", spec))).get("executor") == expected


def test_a_spark_driver_has_its_limits_and_every_selector(tmp_path):
    driver = {"coreLimit": "1200m", "memory": "2g", "nodeSelector": {"b": "2"}}
    spec = {
        "driver": driver,
        "nodeSelector": {"a": "1"},
        "sparkConf": {"spark.kubernetes.node.selector.c": "3"},
    }
    found = workload_of(tmp_path, an("SparkApplication", spec)).components[0]
    assert describe(found.sizing.limits()) == "1200m cpu, 2432Mi memory"
    assert found.constraints.node_selector == selecting({"a": "1", "b": "2", "c": "3"})


def flink(memory="1g", conf=None, own=None, **spec):
    task_manager = {"resource": {"cpu": 1, "memory": memory}} | (own or {})
    return an("FlinkDeployment", {"taskManager": task_manager, "flinkConfiguration": conf, **spec})


def pod(*containers):
    return {"spec": {"containers": list(containers)}}


SLOTS = {"taskmanager.numberOfTaskSlots": 2}
SIDECARS = {"own": {"podTemplate": pod(container("b", cpu=4))}, "podTemplate": pod(container("a", cpu=2))}
FLINK = {
    "slots": (flink(conf=SLOTS, job={"parallelism": 7}), (4, "1 cpu, 1Gi memory")),
    "one-slot-by-default": (flink(job={"parallelism": 3}), (3, "1 cpu, 1Gi memory")),
    "replicas-win": (flink(own={"replicas": 2}, job={"parallelism": 7}), (2, "1 cpu, 1Gi memory")),
    "nested-configuration": (
        flink(
            conf={
                "taskmanager": {"numberOfTaskSlots": 4, "memory": {"process.size": "3g"}},
                "parallelism.default": 8,
            },
            own={"resource": None},
        ),
        (2, "4 cpu, 3Gi memory"),
    ),
    **{text: (flink(text), (1, "1 cpu, 2Gi memory")) for text in ("2048m", "2 GB", "2G", "2Gi", "2048Mi")},
    "fraction-is-decimal": (flink("1.5g"), (1, "1 cpu, 1430Mi memory")),
    "resources-win": (
        flink(own={"resources": {"limits": {"cpu": 2, "memory": "4Gi"}}}),
        (1, "2 cpu, 4Gi memory"),
    ),
    "merged-by-position": (flink(**SIDECARS), (1, "5 cpu, 1Gi memory")),
    "merged-by-name": (
        flink(conf={"kubernetes.operator.pod-template.merge-arrays-by-name": True}, **SIDECARS),
        (1, "7 cpu, 1Gi memory"),
    ),
    "flink-overrides-the-template": (
        flink(podTemplate=pod(container("flink-main-container", cpu=9, **{"a.io/gpu": 1}))),
        (1, "1 a.io/gpu, 1 cpu, 1Gi memory"),
    ),
    "external-resource": (
        flink(
            conf={
                "external-resources": "gpu",
                "external-resource.gpu": {"amount": 2, "kubernetes.config-key": "a.io/gpu"},
            }
        ),
        (1, "2 a.io/gpu, 1 cpu, 1Gi memory"),
    ),
}


@pytest.mark.parametrize(("document", "expected"), FLINK.values(), ids=FLINK)
def test_flink_task_managers(tmp_path, document, expected):
    assert sizes(workload_of(tmp_path, document))["taskmanager"] == expected


def test_flink_takes_limits_and_constraints_from_its_configuration(tmp_path):
    conf = {
        "cpu.limit-factor": 1.5,
        "node-selector": "pool:a, disk:ssd",
        "tolerations": "key:a,operator:Exists;key:b,value:c",
    }
    workload = workload_of(tmp_path, flink(conf={"kubernetes.taskmanager": conf}))
    job_manager, task_manager = workload.components
    assert describe(task_manager.sizing.limits()) == "1500m cpu, 1Gi memory"
    assert task_manager.constraints.node_selector == selecting({"pool": "a", "disk": "ssd"})
    assert task_manager.constraints.tolerations == (Toleration("a", "Exists"), Toleration("b", value="c"))
    assert job_manager.constraints.unmodelled == ("memory of the jobmanager, which the spec does not give",)


@pytest.mark.parametrize(
    ("document", "field"),
    [
        (an("SparkApplication", {"driver": {"memory": "2Gi"}}), "spec.driver.memory"),
        (an("SparkApplication", {"executor": {"instances": -1}}), "spec.executor.instances"),
        (an("SparkApplication", {"memoryOverheadFactor": "nan"}), "spec.memoryOverheadFactor"),
        (
            an("SparkApplication", {"sparkConf": {"spark.driver.cores": "x"}}),
            "spec.sparkConf.spark.driver.cores",
        ),
        (flink("2048"), "spec.taskManager.resource.memory"),
        (flink("plenty"), "spec.taskManager.resource.memory"),
        (
            flink(conf={"taskmanager.numberOfTaskSlots": 0}),
            "spec.flinkConfiguration.taskmanager.numberOfTaskSlots",
        ),
    ],
)
def test_a_bad_setting_is_named(tmp_path, document, field):
    with pytest.raises(InputError, match=re.escape(f"{field}: ")):
        workload_of(tmp_path, document)
