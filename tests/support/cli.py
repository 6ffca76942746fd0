"""Runs the real `berth` command on the example cluster, from files or under `berth up`."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.support.servers import BERTH, ROOT, environment, program, run_berth

EXAMPLE = ROOT / "services/berth_cli/example"
CLUSTER, WORKLOAD = EXAMPLE / "cluster", EXAMPLE / "finetune.yaml"
GPU = "nvidia.com/gpu"


def answer(*words, status=0, **settings):
    done = run_berth(*words, "-o", "json", **settings)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def save(path, *objects):
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    return path


def gpu_pod(name, gpus, queue="vision", **spec):
    container = {"name": "main", "resources": {"limits": {GPU: str(gpus)}}}
    metadata = {"name": name, "namespace": "lab", "labels": {"berth.dev/queue": queue}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": [container], **spec},
    }


def berth_queue(name, **spec):
    return {"apiVersion": "berth.dev/v1alpha1", "kind": "Queue", "metadata": {"name": name}, "spec": spec}


def copy_of_example(folder):
    return shutil.copytree(CLUSTER, folder / "cluster")


class Launched:
    """A `berth` that starts processes, in a session and with a temporary folder of its own."""

    def __init__(self, folder, *words, stdin=subprocess.DEVNULL, env=None):
        self.scratch, self._log = folder / "scratch", folder / "stderr"
        self.scratch.mkdir()
        path = os.pathsep.join([str(Path(program("nats-server")).parent), os.environ["PATH"]])
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [BERTH, *map(str, words)],
                env=environment({"TMPDIR": str(self.scratch), "PATH": path, **(env or {})}),
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )

    def url(self):
        line = self.process.stdout.readline()
        assert line.startswith("nats://127.0.0.1:"), self.stderr()
        return line.strip()

    def stderr(self):
        return self._log.read_text()

    def processes(self):
        """The command line of each living process of the session, by id."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.getsid(int(entry.name)) == self.process.pid and (
                    line := (entry / "cmdline").read_text()
                ):
                    found[int(entry.name)] = line.replace("\0", " ")
        return found

    def leftovers(self):
        return [*self.processes().values(), *self.scratch.iterdir()]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGTERM)
        self.process.communicate(timeout=30)
