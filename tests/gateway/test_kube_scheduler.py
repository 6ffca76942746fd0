"""The real kube-scheduler, with the configuration that berth ships, calls the real gateway."""

import asyncio
import json

import yaml

from berth.client import connect
from tests.support.kubernetes import manifest
from tests.support.servers import HOST, ROOT, Process, eventually, free_port, program
from tests.support.stack import Processes, pod, queue, until


def scheduler(plane, port, pki):
    text = (ROOT / "deploy/schedulers/kube-scheduler.yaml").read_text()
    text = text.replace("berth-gateway.berth-system.svc:8080", f"{HOST}:{port}")
    config = yaml.safe_load(text.replace("/etc/berth", str(pki)))
    config |= {
        "clientConnection": {"kubeconfig": str(plane.kubeconfig)},
        "leaderElection": {"leaderElect": False},
    }
    path = plane.folder / "scheduler.json"
    path.write_text(json.dumps(config))
    command = [program("kube-scheduler"), f"--config={path}", "--secure-port=0"]
    return Process(command, plane.folder / "kube-scheduler.log")


def await_verdict(url, verdict):
    async def stored():
        async with connect(url) as client:
            await until(client.clusters, 90)
            await client.wait_ready(timeout=90)
            async with client.subscribe(replay=True) as events, asyncio.timeout(30):
                async for event in events:
                    if (event.job, event.verdict) == ("default/owner", verdict):
                        return event
        return None

    return asyncio.run(stored())


def test_held_room_goes_to_the_claimant_and_pods_bind_without_the_gateway(
    control_plane, nats_server, pki, tmp_path
):
    plane, port = control_plane, free_port()

    def node_of(obj):
        return plane.get(obj)["spec"].get("nodeName")

    def refused(obj):
        conditions = plane.get(obj)["status"].get("conditions", ())
        return any("berth: Its room is held for default/owner" in c.get("message", "") for c in conditions)

    plane.install_crd("berth.dev/v1alpha1", "Queue", "queues", "Cluster")
    plane.add_node("n1", {"cpu": 8})
    plane.create(manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=100))
    owner, stranger, bully = pod("owner", "two", 4), pod("stranger", "", 4), pod("bully", "", 5)
    owner["spec"]["schedulingGates"] = [{"name": "berth.dev/queue"}]  # so that the strangers come first
    bully["spec"]["priorityClassName"] = "high"
    borrower, small = pod("borrower", "one", 4, "n1"), pod("small", "two", 1, "n1")
    for obj in (queue("one", 3), queue("two", 5), borrower, small, owner):
        plane.create(obj)
    files = [f"--tls-cert={pki}/server.crt", f"--tls-key={pki}/server.key", f"--client-ca={pki}/ca.crt"]
    with Processes(nats_server.url, tmp_path) as processes, scheduler(plane, port, pki):
        gateway = processes.serve("gateway", f"--http={HOST}:{port}", *files)
        processes.all("--kubeconfig", plane.kubeconfig)
        assert await_verdict(nats_server.url, "claim").evict == ("default/borrower",)
        gateway.until(lambda: "ready" in gateway.output())

        plane.create(bully)  # of higher priority, and would fit if it preempted the borrower
        eventually(lambda: plane.get(bully)["status"].get("conditions"), what="verdict on the bully")
        assert "deletionTimestamp" not in plane.get(borrower)["metadata"] and not node_of(bully)
        assert "nominatedNodeName" not in plane.get(bully)["status"]
        plane.delete(bully)

        plane.delete(borrower)
        await_verdict(nats_server.url, "start")
        plane.create(stranger)
        eventually(lambda: refused(stranger), what="refusal of the stranger")
        plane.patch(owner, {"spec": {"schedulingGates": None}})
        assert eventually(lambda: node_of(owner)) == "n1"
        assert not node_of(stranger)

        assert gateway.stop() == 0
        late = plane.create(pod("late", "", 2))
        assert eventually(lambda: node_of(late)) == "n1"
