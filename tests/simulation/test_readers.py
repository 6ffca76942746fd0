import json

import pytest

from berth.core.model.constraints import Together
from berth.manifests.errors import InputError
from berth.simulation.readers import read_jobs
from berth.simulation.readers.columns import GPU_MODEL
from berth.simulation.replay import Conditions
from berth.simulation.scenario import Experiment, Scenario
from berth.simulation.trace import gpu_of, timed
from tests.support.cli import gpu_pod
from tests.support.model import GPU, amounts, cluster, node, queue

STATE = cluster(node("n1", gpu=8), queue("speech"), queue("vision"))
PLAIN = "name,queue,arrival,duration,pods,gpu,cpu\ntrain,vision,90,5400,2,4,0.5\n"


def read(folder, content, name="jobs.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_jobs([str(folder / name)], STATE, GPU)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(PLAIN, id="plain"),
        pytest.param(PLAIN.replace("\n", "\r\n").encode("utf-8-sig"), id="excel"),
        pytest.param(PLAIN.replace(",", "\t").encode("utf-16"), id="unicode-text"),
        pytest.param("sep=;\n" + PLAIN.replace(",", ";").replace(".", ","), id="decimal-comma"),
        pytest.param(("Café jobs,,\n,,\n" + PLAIN + ",,,\n").encode("cp1252"), id="title-and-empty-rows"),
        pytest.param(PLAIN.replace("\n", ",\r").replace(",", " , ").replace("gpu", "GPU"), id="typed"),
        pytest.param(PLAIN.replace("90,5400,2", "1m30s,1:30:00,2.0"), id="units"),
        pytest.param(PLAIN.replace("5400", "5.40E+03"), id="exponent"),
        pytest.param(PLAIN.replace(",2,4,", ",2E+00,4.00E+00,"), id="whole-exponent"),
    ],
)
def test_a_csv_is_read_however_it_was_saved(tmp_path, content):
    [job], _, warnings = read(tmp_path, content)
    assert (job.job, job.arrival, job.duration, warnings) == ("Job/default/train", 90, 5400, [])
    assert [(p.queue, p.requests) for p in job.pods] == [("vision", amounts(gpu=4, cpu="500m", pods=1))] * 2


def test_a_name_is_the_same_however_its_accents_were_saved(tmp_path):
    assert read(tmp_path, PLAIN.replace("train", "cafe\u0301")).jobs[0].job == "Job/default/caf\xe9"


def test_a_misspelt_annotation_is_named(tmp_path):
    meta = "{name: a, annotations: {berth.dev/arrival: 5m, berth.dev/duration: 1h, berth.dev/qeue: vision}}"
    pod = f"apiVersion: v1\nkind: Pod\nmetadata: {meta}\nspec: {{containers: [{{}}]}}"
    assert "did you mean berth.dev/queue?" in read(tmp_path, pod, "jobs.yaml").warnings[0]


def test_no_jobs_comes_with_what_was_skipped(tmp_path):
    with pytest.raises(InputError, match=r"no jobs; .*skipped the kind Task,"):
        read(tmp_path, "apiVersion: batch/v1\nkind: Task", "jobs.yaml")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("soon,60,1,,", "2: column arrival: 'soon' is not a length of time"),
        ("0,,1,,", "2: column duration: empty"),
        ("0,-5,1,,", "2: column duration: '-5' is not"),
        ('0,"1,200",1,,', "2: column duration: '1,200' could be thousands or a fraction"),
        ("0,60,0.5,,", "2: column gpu: '0.5' is not a whole number"),
        ("0,60,1,16GB,", "2: column memory: '16GB' is not a quantity; write 16Gi"),
        ("0,60,1,16,", "2: column memory: '16' is less than a mebibyte"),
        ("0,60,1,,2", "2: column minimum: '2' is not a whole number from 1 to 1"),
        ("0,60,0,,", "2: column cpu, memory or gpu: the job requests nothing"),
        ("0,60,1,,,7", "2: column 6: a cell beyond the header's last"),
        ("0,60,1,,\n\n2026-01-01,60,1,,", "4: column arrival: '2026-01-01': write every arrival as a date"),
        ("0,60,1.5E+00,,", "2: column gpu: '1.5E+00' is not a whole number"),
        ("0,60,1,,\nTotal,60,1,,", "3: 'Total' looks like a row of totals"),
        ("", " no jobs"),
    ],
)
def test_a_fault_names_file_line_and_column(tmp_path, rows, message):
    with pytest.raises(InputError) as error:
        read(tmp_path, f"arrival,duration,gpu,memory,minimum\n{rows}\n")
    assert f"jobs.csv:{message}" in str(error.value)


@pytest.mark.parametrize("column", ["duration", "cpu", "limit"])
def test_a_point_between_semicolons_may_group_thousands(tmp_path, column):
    cells = {"name": "v1.5", "queue": "vision", "arrival": "0", "duration": "60", "cpu": "1", column: "7.200"}
    text = f"{';'.join(cells)}\n{';'.join(cells.values())}\n"
    [warning] = read(tmp_path, text).warnings
    assert f"jobs.csv:2: column {column}: '7.200' is read as a fraction" in warning


@pytest.mark.parametrize("text", ["0;7.200;0.5;vision", "0,7.200,1,vision"])
def test_a_point_is_decimal_where_the_file_shows_it(tmp_path, text):
    header = text[1].join(["arrival", "duration", "cpu", "queue"])
    [job], _, warnings = read(tmp_path, f"{header}\n{text}\n")
    assert (job.duration, warnings) == (7.2, [])


def test_a_row_may_demand_domains_and_consent_to_moves(tmp_path):
    rows = 'arrival,duration,gpu,pods,within,slice,movable\n0,60,8,8,block,"rack=4, host=2",yes\n0,60,8,,,,'
    bound, free = read(tmp_path, rows).jobs
    assert [(g.within, g.together) for g in (*bound.groups, *free.groups)] == [
        ("block", (Together("rack", 4), Together("host", 2))),
        ("", ()),
    ]
    assert (bound.pods[0].movable, free.pods[0].movable) == (True, None)


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("within", "one rack", "'one rack' is not the name of a node label"),
        ("slice", "8", "'8' is not a node label and a number of pods"),
        ("slice", '"rack=4,host=3"', "it asks for slices of 3 pods, which do not divide those of 4"),
        ("movable", "perhaps", "'perhaps' is n"),
    ],
)
def test_a_faulty_topology_names_its_column(tmp_path, column, cell, cause):
    with pytest.raises(InputError, match=f"jobs.csv:2: column {column}: {cause}"):
        read(tmp_path, f"arrival,duration,gpu,{column}\n0,60,1,{cell}\n")


def test_dates_count_from_the_earliest_and_unknown_columns_are_named(tmp_path):
    rows = (
        "arrival,duration,gpu,queue,colour\n2026-01-01 10:10,60,1,speech\n2026-01-01T11:00+01:00,60,1,speech"
    )
    jobs, _, [warning] = read(tmp_path, rows)
    assert [job.arrival for job in timed(jobs, 2)] == [0, 300]
    assert "ignored the columns colour" in warning


def test_a_spreadsheets_serial_dates_get_a_warning(tmp_path):
    [warning] = read(tmp_path, PLAIN.replace(",90,", ",46082.4166,")).warnings
    assert "column arrival: read as seconds" in warning


def test_the_openb_columns(tmp_path):
    rows = (
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,"
        "creation_time,deletion_time,scheduled_time\n"
        "one,1500,2048,1,250,T4|A10,LS,Running,10,500,100\n"
        "two,1000,1024,0,0,,BE,Pending,20,50,\n"
    )
    (one, two), _, [warning] = read(tmp_path, rows)
    assert [(j.arrival, j.duration, j.pods[0].priority) for j in (one, two)] == [(10, 400, 2), (20, 30, 0)]
    assert one.pods[0].requests == amounts(cpu="1500m", memory="2Gi", gpu=1, pods=1)
    assert one.pods[0].constraints.node_selector[0].matches({GPU_MODEL: "A10"})
    assert "no queue column" in warning and {one.pods[0].queue, two.pods[0].queue} <= {"speech", "vision"}


def test_gpus_go_by_the_name_that_the_nodes_use():
    offered = {"alibabacloud.com/gpu-milli": 2000, "alibabacloud.com/gpu-count": 2}
    assert gpu_of(cluster(node("n1", **offered))) == "alibabacloud.com/gpu-count"


def timing(manifest, arrival, duration):
    manifest["metadata"]["annotations"] = {"berth.dev/arrival": arrival, "berth.dev/duration": duration}
    return manifest


def test_manifests_are_replayed_with_all_their_pods(tmp_path):
    template = {key: gpu_pod("", 1)[key] for key in ("metadata", "spec")}
    elastic = {"schedulerName": "volcano", "queue": "speech", "minAvailable": 2}
    elastic["tasks"] = [{"name": "w", "replicas": 3, "template": {"spec": template["spec"]}}]
    objects = [
        gpu_pod("alone", 4),
        {
            "apiVersion": "batch.volcano.sh/v1alpha1",
            "kind": "Job",
            "metadata": {"name": "v"},
            "spec": elastic,
        },
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "d"}},
    ]
    objects[2]["spec"] = {"replicas": 2, "template": template}
    text = json.dumps([timing(each, f"{i}m", "1h") for i, each in enumerate(objects)])
    jobs, state, _ = read(tmp_path, text, "jobs.json")
    jobs = timed(jobs)
    assert [(j.arrival, j.duration, len(j.pods)) for j in jobs] == [
        (t, 3600, n) for t, n in ((0, 1), (60, 3), (120, 1), (120, 1))
    ]
    found = Experiment(Scenario("berth", state), jobs, Conditions(), GPU).run()
    assert [(q.name, q.jobs, q.unfinished) for q in found.queues] == [("speech", 1, 0), ("vision", 3, 0)]


@pytest.mark.parametrize(("duration", "cause"), [("", "missing"), ("long", "'long' is not a length of time")])
def test_a_manifest_needs_both_annotations(tmp_path, duration, cause):
    with pytest.raises(InputError, match=f"Pod lab/p: metadata.annotations.berth.dev/duration: {cause}"):
        read(tmp_path, json.dumps(timing(gpu_pod("p", 1), "0", duration)), "jobs.json")
