"""What a pod's spec says of its program stays in the cluster."""

import asyncio
import json
import signal

from berth.bus.connection import open_bus
from berth.client import BusSettings, connect
from tests.support.servers import run_berth
from tests.support.stack import Processes, borrowed, pod, take, until

SECRET = "hunter2"


def indiscreet(manifest):
    reference = {"secretKeyRef": {"name": SECRET, "key": SECRET}}
    manifest["spec"]["containers"][0] |= {
        "image": f"registry/{SECRET}",
        "command": [SECRET],
        "args": [SECRET],
        "env": [{"name": "A", "value": SECRET}, {"name": SECRET, "valueFrom": reference}],
        "envFrom": [{"secretRef": {"name": SECRET}}],
        "livenessProbe": {"exec": {"command": [SECRET]}},
    }
    manifest["spec"] |= {
        "volumes": [{"name": "keys", "secret": {"secretName": SECRET}}],
        "imagePullSecrets": [{"name": SECRET}],
    }
    applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(manifest)}
    manifest["metadata"]["annotations"] = applied
    return manifest


async def test_no_secret_reaches_the_bus_a_log_a_trace_or_a_snapshot(control_plane, nats_server, tmp_path):
    objects, heard = borrowed(), []
    unreadable = indiscreet(pod("unreadable", "two", 1))
    unreadable["metadata"]["annotations"]["berth.dev/evicted-at"] = "never"
    control_plane.install_crd("berth.dev/v1alpha1", "Queue", "queues", "Cluster")
    control_plane.add_node("n1", {"cpu": 8})
    for manifest in (objects["one"], objects["two"], indiscreet(objects["borrower"])):
        control_plane.create(manifest)
    control_plane.create(objects["small"])
    workload = tmp_path / "workload.json"
    workload.write_text(json.dumps(indiscreet(pod("asked", "two", 1))))

    async def hear(message):
        heard.append(f"{message.subject} {message.headers} {message.data}")

    def berth(*words):
        done = run_berth(*words, "--nats", nats_server.url)
        assert done.returncode in (0, 1), done.stderr
        return done.stdout + done.stderr

    async def incomplete():
        return (await client.queues()).incomplete

    tapped = open_bus(BusSettings(nats_server.url), "tap", patient=False)
    async with tapped as bus, connect(nats_server.url) as client:
        with Processes(nats_server.url, tmp_path, {"OTEL_TRACES_EXPORTER": "console"}) as processes:
            services = processes.all("--kubeconfig", control_plane.kubeconfig)
            await client.wait_ready(timeout=60)
            async with client.subscribe() as events, bus.listening(">", hear):
                control_plane.create(indiscreet(objects["owner"]))
                assert (await take(events, 1))[0].evict == ("default/borrower",)
                control_plane.create(unreadable)
                await until(incomplete)
                commands = (["snapshot"], ["estimate", "-w", workload])  # a snapshot is deflated on the bus
                printed = await asyncio.gather(*(asyncio.to_thread(berth, *words) for words in commands))
            for service in services.values():
                service.stop(signal.SIGTERM)
    logs = "".join(service.output() for service in services.values())
    for text, witness in (("".join(heard), "asked"), (logs, '"berth.victims"'), ("".join(printed), "never")):
        assert witness in text
        assert SECRET not in text
