"""Who may call the admission webhooks. tests/e2e/test_credentials.py has a real API server do it."""

import asyncio

import aiohttp
import pytest

from berth.client import BadRequestError
from berth_gateway.access import access_for
from berth_gateway.settings import WEBHOOK_FLAGS, Address
from tests.support.gateway import certificates, gateway, http, mutual, tls
from tests.support.servers import HOST, free_port

TOKEN = "sesame0123456789"
QUEUES = "/v1/admission/queues"
REVIEW = {"request": {"uid": "1", "operation": "UPDATE", "object": {"spec": {}}, "oldObject": {"spec": {}}}}


@pytest.fixture
def files(pki, tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    return mutual(pki)._replace(token_file=str(tmp_path / "token"), flags=WEBHOOK_FLAGS)


@pytest.fixture
async def served(files):
    async with gateway(webhook=Address(HOST, free_port()), webhook_files=files) as settings:
        yield settings


def test_off_loopback_it_needs_credentials_or_an_opt_out_that_keeps_tls(files):
    everywhere = Address("0.0.0.0", 8443)
    with pytest.raises(
        BadRequestError, match="--webhook-client-ca or --webhook-token-file; --insecure-webhook"
    ):
        access_for("webhook", everywhere, files._replace(client_ca="", token_file=""), insecure=False)
    for one in (files._replace(client_ca=""), files._replace(token_file="")):
        assert not access_for("webhook", everywhere, one, insecure=False).admits("", certified=False)
    anyone = access_for("webhook", everywhere, files, insecure=True)
    assert anyone.has_tls and anyone.admits("", certified=False)


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        (f"{QUEUES}/{TOKEN}", {}, 200),
        (f"{QUEUES}/{TOKEN}", {"Authorization": "Bearer meant-for-another-webhook"}, 200),
        (QUEUES, {"Authorization": f"Bearer {TOKEN}"}, 200),
        (QUEUES, {}, 401),
        ("/v1/admission/pods", {}, 401),
        (f"{QUEUES}/", {}, 401),
        (f"{QUEUES}/{TOKEN[:-1]}", {}, 401),
        (f"{QUEUES}/{TOKEN}0", {}, 401),
        (f"{QUEUES}/é", {}, 401),
        (f"/v1/kube-scheduler/filter/{TOKEN}", {}, 401),
        (QUEUES, {"Authorization": f"Basic {TOKEN}"}, 401),
        (f"{QUEUES}/{TOKEN}", {"Origin": "https://other.example"}, 403),
    ],
)
async def test_only_the_token_gets_in(served, pki, caplog, path, headers, status):
    assert (await http(served.webhook, path, REVIEW, tls=tls(pki), headers=headers))[0] == status
    assert ("refusing a caller" in caplog.text) == (status == 401)
    assert TOKEN[:-1] not in caplog.text


async def test_or_a_certificate_of_the_authority(served, pki, tmp_path):
    assert (await http(served.webhook, QUEUES, REVIEW, tls=tls(pki, pki)))[0] == 200
    for context in (tls(pki, certificates(tmp_path)), None):
        with pytest.raises(aiohttp.ClientError):
            await http(served.webhook, QUEUES, REVIEW, tls=context)


@pytest.mark.parametrize(
    "head", [f"POST {QUEUES}/{TOKEN} HTTP/9", f"POST {QUEUES} HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\0"]
)
async def test_a_request_that_is_not_http_is_not_quoted_in_the_log(served, pki, caplog, head):
    reader, writer = await asyncio.open_connection(*served.webhook, ssl=tls(pki))
    writer.write(f"{head}\r\n\r\n".encode())
    assert b" 400 " in await reader.readline()
    writer.transport.abort()
    assert TOKEN not in caplog.text
