"""What every command has in common: errors, variables, output and start-up."""

import json
import os
import pty
import signal
import subprocess
from argparse import ArgumentTypeError
from contextlib import suppress

import pytest
import yaml

from berth.core.model.selectors import Requirement
from berth_cli.options import duration
from berth_cli.selectors import selector
from berth_cli.text import Row, clean, table
from tests.support.cli import CLUSTER, WORKLOAD, answer, berth_queue, gpu_pod, save
from tests.support.servers import BERTH, HOST, environment, free_port, run_berth

ESTIMATE = ["estimate", "-f", CLUSTER, "-w", WORKLOAD]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "estimate"),
        (["estimat"], "invalid choice"),
        (["serve"], "arbiter"),
        (["plan"], "-f"),
        (["plan", "-f", "absent.yaml"], "absent.yaml"),
        (["plan", "-f", CLUSTER, "--nats", "nats://127.0.0.1:1"], "only one of -f and --nats"),
        (["plan", "-f", CLUSTER, "--fairness", "maybe"], "neither on nor off"),
        (["plan", "-f", "-", "--add", "-"], "only once"),
        (["estimate", "-f", CLUSTER], "--workload"),
        ([*ESTIMATE, "--add-nodes", "gpu-9=1"], "gpu-9"),
        ([*ESTIMATE, "--add-nodes", "gpu-1=-1"], "whole number"),
        ([*ESTIMATE, "--remove-nodes", "a=b=c"], "label selector"),
        ([*ESTIMATE, "--queue", "nobody"], "nobody"),
        (["explain", "no/such", "-f", CLUSTER], "no/such"),
        (["reserve", "-w", WORKLOAD], "--nats"),
        (["up"], "--example"),
    ],
)
def test_bad_usage_exits_2_with_the_cause(words, cause):
    done = run_berth(*words)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr and "Traceback" not in done.stderr


def test_bad_input_names_the_file_object_and_field(tmp_path):
    done = run_berth("plan", "-f", save(tmp_path / "bad.json", gpu_pod("greedy", "4GB")))
    assert (done.returncode, done.stdout) == (2, "")
    assert all(word in done.stderr for word in ("bad.json", "lab/greedy", "resources.limits", "4GB"))


def test_a_bus_that_is_down_is_no_answer_and_keeps_its_password():
    done = run_berth("queues", "--nats", f"nats://me:hunter2@{HOST}:{free_port()}")
    assert (done.returncode, done.stdout) == (3, "")
    assert HOST in done.stderr and "hunter2" not in done.stderr and "Traceback" not in done.stderr


def test_variables_stand_in_for_flags_and_flags_win():
    env = {"BERTH_FILE": str(CLUSTER), "BERTH_WORKLOAD": str(WORKLOAD), "BERTH_PLACEMENT": "true"}
    env |= {"BERTH_OUTPUT": "json", "BERTH_CLUSTER": "lab"}
    (estimate,) = json.loads(run_berth("estimate", env=env).stdout)["estimates"]
    assert (estimate["cluster"], bool(estimate["placement"])) == ("lab", True)
    assert (
        run_berth("queues", "-f", CLUSTER, "-o", "table", env={**env, "BERTH_FILE": "absent"}).stdout[0]
        == "4"
    )
    assert run_berth("queues", "--nats", f"nats://{HOST}:{free_port()}", env=env).returncode == 3
    assert "BERTH_OUTPUT: 'xml'" in run_berth("queues", env={**env, "BERTH_OUTPUT": "xml"}).stderr


def test_standard_input_and_yaml_give_the_same_answer():
    text = "---\n".join(file.read_text() for file in sorted(CLUSTER.iterdir()))
    assert yaml.safe_load(run_berth("plan", "-f", "-", "-o", "yaml", stdin=text).stdout) == answer(
        "plan", "-f", CLUSTER
    )


def test_skipped_kinds_are_counted(tmp_path):
    maps = [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}} for name in "ab"]
    words = ["queues", "-f", CLUSTER, "-f", save(tmp_path / "maps.json", *maps)]
    assert "Skipped 2 objects of other kinds: 2 ConfigMap." in run_berth(*words).stdout
    assert answer(*words)["state"][0]["skipped"] == {"ConfigMap": 2}


@pytest.mark.parametrize(
    "words", [["plan"], ["queues"], ["explain", "vision/train"], ["estimate", "-w", WORKLOAD]]
)
def test_tables_fit_80_columns_and_lose_no_word(words):
    narrow = run_berth(*words, "-f", CLUSTER, env={"COLUMNS": "80"}).stdout
    assert 0 < max(map(len, narrow.splitlines())) <= 80
    assert narrow.split() == run_berth(*words, "-f", CLUSTER, env={"COLUMNS": ""}).stdout.split()


def test_users_text_stays_text(tmp_path):
    pod = gpu_pod("p", 1, queue="[bold]\x1b[2J\nred\u202e")
    done = run_berth("plan", "-f", CLUSTER, "-f", save(tmp_path / "p.json", pod))
    assert r"[bold]\x1b[2J\nred\u202e" in done.stdout + done.stderr
    assert "\x1b" not in done.stdout + done.stderr


def test_an_ascii_terminal_gets_an_ascii_tree():
    assert "`- serving" in run_berth("queues", "-f", CLUSTER, env={"PYTHONIOENCODING": "ascii"}).stdout


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_needs_a_terminal_and_consent(no_color, coloured):
    screen, terminal = pty.openpty()
    env = environment({"NO_COLOR": no_color, "TERM": "xterm"})
    subprocess.run([BERTH, "check", "-f", CLUSTER], stdout=terminal, env=env, check=True)
    shown = os.read(screen, 1000)
    os.close(screen)
    os.close(terminal)
    assert (b"No problems" in shown, b"\x1b[" in shown) == (True, coloured)


def _start(*words):
    pipe = subprocess.PIPE
    return subprocess.Popen([BERTH, *words], stdin=pipe, stdout=pipe, stderr=pipe, env=environment())


def test_a_closed_pipe_ends_it_quietly(tmp_path):
    with _start("queues", "-f", save(tmp_path / "q.json", berth_queue("a"))) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_ctrl_c_ends_it_quietly():
    with _start("plan", "-f", "-") as process:
        process.stdin.write(b"\n" * 200_000)  # more than a pipe holds, so berth is reading by now
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        with suppress(BrokenPipeError):
            process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 130)


@pytest.mark.parametrize("words", [["plan", "-f", CLUSTER], ["queues", "-f", CLUSTER], ESTIMATE])
def test_answers_from_files_import_nothing_heavy(words):
    done = run_berth(*words, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"nats", "kubernetes_asyncio", "opentelemetry", "rich", "asyncio"}


def test_selectors_are_kubectls():
    assert selector("a=1, b!=2,c in (3, 4),!d,e,f==,g>5") == (
        Requirement("a", "In", ("1",)),
        Requirement("b", "NotIn", ("2",)),
        Requirement("c", "In", ("3", "4")),
        Requirement("d", "DoesNotExist"),
        Requirement("e", "Exists"),
        Requirement("f", "In", ("",)),
        Requirement("g", "Gt", ("5",)),
    )


def test_durations():
    assert [duration(text) for text in ("90", "0.5s", "1h30m", "7d")] == [90, 0.5, 5400, 604800]
    for text in ("", "0", "-1", "nan", "500ms", "1h30"):
        with pytest.raises(ArgumentTypeError):
            duration(text)


def test_columns_align_around_wide_characters():
    lines = [line.text for line in table(["NAME", ">N"], [Row(["研究室", "1"]), Row(["a", "22"])])]
    assert lines == ["NAME     N", "研究室   1", "a       22"]
    assert clean("研究室") == "研究室"
