"""The permissions that docs/bus.md lists, over mutual TLS."""

import json
import subprocess

import pytest
from msgspec.structs import replace

from berth.bus import subjects
from berth.bus.connection import open_bus
from berth.client import BadRequestError, BusSettings, UnavailableError, connect
from berth_cli.doctor import services
from tests.support.servers import HOST, Nats, free_port, program
from tests.support.stack import SERVICES, Local, borrowed, recorded, take, until, workload


def topics(names):
    return [f"berth.v1.{name}.default" for name in names.split()]


def api(verbs, stream):
    return [f"$JS.API.STREAM.{verb}.{stream}" for verb in verbs.split()]


KEY, BUCKET, JOURNAL = "$KV.berth_v1_default", "KV_berth_v1_default", "berth_v1_decisions_default"
USAGE, STATUS = "berth_v1_usage_default", "berth.v1.status.default.*"
DECISIONS, CURSORS = "berth.v1.decisions.default.*", f"{KEY}.cursor.*"
REPLICA = topics("head snapshot") + api("INFO MSG.GET", BUCKET)
ROLES = {
    "sync": ([*topics("state"), f"{KEY}.sync", *api("CREATE INFO MSG.GET", BUCKET)], topics("head snapshot")),
    "estimator": (REPLICA, topics("state estimate capacity unschedulable room screen place")),
    "queues": (
        [*REPLICA, f"{KEY}.queues", "berth.v1.usage.default.*", STATUS,
         *api("CREATE UPDATE INFO MSG.GET", USAGE)],
        topics("state queues check account"),
    ),
    "queues-of-version-1": (REPLICA, topics("state queues check account")),
    "arbiter": (
        REPLICA + topics("screen account place") + api("UPDATE MSG.DELETE", BUCKET)
        + api("CREATE UPDATE INFO", JOURNAL)
        + [DECISIONS, "berth.v1.evictions.default.*", f"{KEY}.arbiter", f"{KEY}.ledger.>"],
        topics("state plan explain defrag move reserve release reservations ready guide turn standing gate"),
    ),
    "subscriber": (
        topics("ready estimate queues reservations") + api("INFO MSG.GET", JOURNAL)
        + api("INFO MSG.GET", BUCKET) + [CURSORS] + api("INFO MSG.GET", USAGE),
        [DECISIONS, STATUS],
    ),
}  # fmt: skip


@pytest.fixture
def guarded(tmp_path):
    request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=local -addext subjectAltName=IP:{HOST}"
    cert, key = str(tmp_path / "tls.crt"), str(tmp_path / "tls.key")
    subprocess.run(
        [program("openssl"), *request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True
    )
    users = [
        {
            "user": role,
            "password": "secret",
            "permissions": {
                "publish": publishes,
                "subscribe": [*subscribes, f"_{role}.>"],
                "allow_responses": {"max": 256, "expires": "5m"},
            },
        }
        for role, (publishes, subscribes) in ROLES.items()
    ]
    tls = {"cert_file": cert, "key_file": key, "ca_file": cert, "verify": True}
    config = tmp_path / "nats.conf"
    config.write_text(f"tls: {json.dumps(tls)}\nauthorization: {json.dumps({'users': users})}\n")
    with Nats(tmp_path, "-c", config) as server:
        server.role = lambda role: BusSettings(
            server.url.replace("//", f"//{role}:secret@"), ca=cert, cert=cert, key=key, inbox=f"_{role}"
        )
        yield server


async def test_each_role_works_with_only_its_own_permissions(guarded, tmp_path):
    async with Local(guarded.role("subscriber"), tmp_path) as local:
        local.write(**borrowed())
        for service in SERVICES:
            await local.start(service, settings=guarded.role(service))
        await local.client.wait_ready(cluster="default")
        async with local.client.subscribe(durable="d", cluster="default") as events:
            assert (await take(events, 1))[0].verdict == "claim"
        assert (await local.client.estimate([workload(9)], clusters=["default"])).estimates[0].sets == 0
        await until(lambda: recorded(local.client))
        assert "Violation" not in guarded.output()


async def test_a_queue_service_that_may_not_lead_answers_and_says_what_it_lacks(guarded, tmp_path, caplog):
    def complained():
        lines = (line for line in caplog.messages if "usage history, queue metrics and queue status" in line)
        return any(f"{KEY}.queues".lower() in line.lower() and "docs/bus.md" in line for line in lines)

    async with Local(guarded.role("subscriber"), tmp_path) as local:
        local.write(**borrowed())
        for service in SERVICES:
            role = "queues-of-version-1" if service == "queues" else service
            await local.start(service, settings=guarded.role(role))
        await until(lambda: complained())
        local.write(borrower=None)
        assert [event.verdict for event in await local.history()] == ["claim", "start"]
        findings = await services.examine(local.settings, "default", 2)
    assert [(f.check, f.status) for f in findings if f.status != "ok"] == [
        ("default: forecaster", "warning"),  # this subscriber may not ask for forecasts
        ("default: usage history", "warning"),
    ]


async def test_a_subscriber_can_neither_publish_nor_read_another_cluster(guarded):
    refused = [subjects.subject("state", "default"), subjects.decisions("default", "q")]
    refused += [f"{KEY}.arbiter", *api("MSG.GET", subjects.decision_stream("other"))]
    async with open_bus(guarded.role("subscriber"), "test", patient=False) as bus:
        for subject in refused:
            await bus.publish(subject, b"{}")
        await until(lambda: guarded.output().count("Publish Violation") == len(refused))


async def test_wrong_credentials_are_reported_without_the_password(guarded):
    stranger = guarded.role("stranger")
    with pytest.raises(UnavailableError, match="Authorization Violation") as caught:
        async with connect(replace(stranger, url=f"{stranger.url},nats://{HOST}:{free_port()}")):
            pass
    assert "secret" not in str(caught.value)


async def test_a_missing_certificate_file_is_named(guarded):
    with pytest.raises(BadRequestError, match=r"BERTH_NATS_CA: absent\.crt"):
        async with connect(replace(guarded.role("subscriber"), ca="absent.crt")):
            pass


async def test_a_client_that_demands_tls_does_not_go_on_without(nats_server):
    with pytest.raises(UnavailableError, match="secure connection not available"):
        async with connect(BusSettings(nats_server.url.replace("nats://", "tls://"))):
            pass
