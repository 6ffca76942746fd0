"""The services as processes."""

import signal
import sys

from berth.bus.connection import open_bus
from berth.client import BusSettings, connect
from tests.support.servers import ROOT, Process, eventually
from tests.support.stack import (
    SERVICES,
    Processes,
    borrowed,
    freeze,
    pod,
    stored_events,
    take,
    thaw,
    write,
)


async def history(url):
    async with connect(url) as client, open_bus(BusSettings(url), "test", patient=False) as bus:
        await client.wait_ready(timeout=60)
        return await stored_events(bus)


async def test_a_reclaim_on_a_real_cluster_is_one_claim_in_one_trace(
    control_plane, nats_server, jaeger, tmp_path
):
    objects = borrowed()
    control_plane.install_crd("berth.dev/v1alpha1", "Queue", "queues", "Cluster")
    control_plane.add_node("n1", {"cpu": 8})
    for name in ("one", "two", "borrower", "small"):
        control_plane.create(objects[name])
    question = write(tmp_path, ask=pod("ask", "two", 1)) / "ask.json"
    command = [sys.executable, ROOT / "examples/scheduler.py", question]
    scheduler = Process(
        command, tmp_path / "scheduler.log", {"BERTH_NATS_URL": nats_server.url, **jaeger.exporter}
    )

    with Processes(nats_server.url, tmp_path, jaeger.exporter) as processes:
        services = processes.all("--kubeconfig", control_plane.kubeconfig)
        assert await history(nats_server.url) == []
        processes.enter_context(scheduler).until(
            lambda: "default/ask: 3 sets fit in default" in scheduler.output()
        )

        async with connect(nats_server.url) as client, client.subscribe(durable="test") as events:
            control_plane.create(objects["owner"])
            (claim,) = await take(events, 1)
            assert (claim.verdict, claim.job, claim.evict) == (
                "claim",
                "default/owner",
                ("default/borrower",),
            )

            control_plane.delete(objects["borrower"])
            control_plane.create(pod("borrower", "one", 4))
            later = {event.job: event for event in await take(events, 2)}
            assert (later["default/owner"].verdict, later["default/borrower"].verdict) == ("start", "wait")
            assert any("held" in reason.message for reason in later["default/borrower"].reasons)
            assert await history(nats_server.url) == [claim, *later.values()]
            (eviction,) = await client.evictions("default/borrower")
            assert (eviction.gone, eviction.trace_id) == (True, claim.trace_id)

        scheduler.until(lambda: "wait default/borrower" in scheduler.output())
        assert scheduler.output().count("claim default/owner") == 1
        everyone = {"my-scheduler", *(f"berth-{name}" for name in SERVICES)}
        eventually(lambda: {span["service"] for span in jaeger.spans(claim.trace_id)} == everyone)
        assert [process.stop() for process in services.values()] == [0] * 4

    spans = {span["operationName"]: span for span in jaeger.spans(claim.trace_id)}
    assert spans["session"]["references"][0]["spanID"] == spans["change"]["spanID"]
    expected = {
        "berth.cluster": "default",
        "berth.revision": str(claim.revision),
        "berth.job": "default/owner",
        "berth.verdict": "claim",
        "berth.victims": "default/borrower",
    }
    for name in ("decision", "receive"):
        assert expected.items() <= spans[name]["tags"].items()
    assert not any("Traceback" in process.output() for process in services.values())


async def test_services_start_before_the_bus_and_standbys_replace_a_frozen_and_a_killed_leader(
    nats_server, tmp_path
):
    state = write(tmp_path / "state", **borrowed())
    nats_server.stop()
    with Processes(nats_server.url, tmp_path) as processes:
        first = processes.all("-f", state)
        for process in first.values():
            process.until(lambda process=process: "NATS at" in process.output(), 60)
        assert first["queues"].stop() == 0
        nats_server.start()
        first["queues"].start()
        (claim,) = await history(nats_server.url)
        assert all(": ready" in process.output() for process in first.values())

        standbys = [processes.serve("arbiter"), processes.serve("sync", "-f", state)]
        for standby in standbys:
            standby.until(lambda standby=standby: "stands by" in standby.output(), 60)
        freeze(first["arbiter"])
        first["sync"].stop(signal.SIGKILL)
        write(state, borrower=None)
        standbys[0].until(lambda: "1 start" in standbys[0].output())
        thaw(first["arbiter"])
        first["arbiter"].until(lambda: "stands by" in first["arbiter"].output())
        events = await history(nats_server.url)
    assert [(event.verdict, event.replaces) for event in events] == [("claim", ()), ("start", (claim.id,))]
