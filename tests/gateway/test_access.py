"""Who may call, and how much they may send."""

import asyncio
import io
import shutil

import aiohttp
import pytest
from grpc import StatusCode
from grpc.aio import AioRpcError

from berth.client import BadRequestError
from berth_gateway import access, bounds
from berth_gateway.access import access_for
from berth_gateway.bounds import LARGEST_REQUEST
from berth_gateway.settings import Address, GatewaySettings, SecretFiles
from tests.support.gateway import SETS, certificates, channel_credentials, count, gateway, http, mutual, tls
from tests.support.servers import run_berth
from tests.support.stack import until

FILTER = "/v1/kube-scheduler/filter"
ASK = {"Pod": {"metadata": {"name": "p"}, "spec": {"containers": [{}]}}, "NodeNames": ["n1"]}
EVERYWHERE = Address("0.0.0.0", 8080)


async def grpc_status(served, credentials=None, **options):
    """An empty request names no cluster, so INVALID_ARGUMENT shows that the caller got in."""
    with pytest.raises(AioRpcError) as caught:
        await count(served.karmada, SETS, b"", credentials, **options)
    return caught.value.code()


@pytest.fixture
def token(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsesame\r\n")
    return str(tmp_path / "token")


def test_off_loopback_it_needs_tls_and_credentials_or_an_opt_out(pki, token):
    assert GatewaySettings().http.is_loopback and GatewaySettings().karmada is None
    only_tls = mutual(pki)._replace(client_ca="")
    for files in (SecretFiles(), only_tls, SecretFiles(token_file=token)):
        for address in (EVERYWHERE, Address("::", 1), Address("gateway.example", 1)):
            with pytest.raises(BadRequestError, match="--insecure-http"):
                access_for("http", address, files, insecure=False)
    for files in (mutual(pki), only_tls._replace(token_file=token)):
        assert not access_for("http", EVERYWHERE, files, insecure=False).admits("", certified=False)
    assert access_for("http", EVERYWHERE, mutual(pki), insecure=True).admits("", certified=False)


def test_up_refuses_an_address_off_loopback():
    done = run_berth("up", "--example", "--karmada", EVERYWHERE)
    assert done.returncode == 2 and "not a loopback address" in done.stderr


@pytest.mark.parametrize(
    ("flag", "name", "cause"),
    [
        ("tls_key", "absent", "No such file"),
        ("tls_key", "client.key", "not a PEM certificate and its"),
        ("client_ca", "ca.key", "not a PEM certificate"),
        ("token_file", "/dev/null", "empty"),
        ("token_file", "ca.crt", "one line"),
    ],
)
def test_an_unusable_file_is_named(pki, flag, name, cause):
    with pytest.raises(BadRequestError, match=f"{name}.*{cause}"):
        access.Access(mutual(pki)._replace(**{flag: str(pki / name)}))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_token_is_read_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "token").write_text("sesame\r\n", encoding)
    assert access.Access(SecretFiles(token_file=str(tmp_path / "token"))).admits(
        "Bearer sesame", certified=False
    )


async def test_only_the_authoritys_clients_get_in(pki, tmp_path):
    stranger = certificates(tmp_path)
    async with gateway(files=mutual(pki)) as served:
        assert await grpc_status(served, channel_credentials(pki, pki)) == StatusCode.INVALID_ARGUMENT
        for credentials in (None, channel_credentials(pki), channel_credentials(pki, stranger)):
            assert await grpc_status(served, credentials) == StatusCode.UNAVAILABLE
        assert (await http(served.http, FILTER, ASK, tls=tls(pki, pki)))[0] == 200
        for headers in ({}, {"Authorization": "Bearer "}):
            assert (await http(served.http, FILTER, ASK, tls=tls(pki), headers=headers))[0] == 401
        with pytest.raises(aiohttp.ClientError):
            await http(served.http, FILTER, ASK, tls=tls(pki, stranger))
        assert await http(served.http, "/healthz", tls=tls(pki)) == (200, "ok\n")
        assert await http(served.http, "/readyz", tls=tls(pki)) == (503, "no bus\n")


async def test_a_token_does_in_place_of_a_certificate(pki, token):
    async with gateway(files=mutual(pki)._replace(client_ca="", token_file=token)) as served:
        for sent, status, code in (("sesame", 200, "INVALID_ARGUMENT"), ("sesam", 401, "UNAUTHENTICATED")):
            header = {"authorization": f"Bearer {sent}"}
            assert (await http(served.http, FILTER, ASK, tls=tls(pki), headers=header))[0] == status
            found = await grpc_status(served, channel_credentials(pki), metadata=tuple(header.items()))
            assert found.name == code


async def test_renewed_files_serve_without_a_restart(pki, tmp_path, monkeypatch):
    monkeypatch.setattr(access, "_RECHECK", 0)
    live = shutil.copytree(pki, tmp_path / "live")
    async with gateway(files=mutual(live)) as served:
        (live / "server.key").write_text("half written")
        assert (await http(served.http, FILTER, ASK, tls=tls(pki, pki)))[0] == 200
        certificates(live)
        assert (await http(served.http, FILTER, ASK, tls=tls(live, live)))[0] == 200
        assert await grpc_status(served, channel_credentials(live, live)) == StatusCode.INVALID_ARGUMENT
        assert await grpc_status(served, channel_credentials(live, pki)) == StatusCode.UNAVAILABLE
        with pytest.raises(aiohttp.ClientError):
            await http(served.http, FILTER, ASK, tls=tls(live, pki))


@pytest.mark.parametrize(
    ("insecure", "headers", "status"),
    [
        (False, {"Host": "localhost:1"}, 400),
        (False, {"Host": "berth.example"}, 400),
        (False, {"Host": "other.example"}, 403),
        (False, {"Origin": "https://other.example"}, 403),
        (True, {"Host": "berth-gateway.berth-system.svc:8080"}, 400),
        (True, {"Host": "other.example", "Origin": "http://other.example"}, 403),
    ],
)
async def test_other_sites_cannot_call_the_extenders(insecure, headers, status):
    """The request is empty, so 400 shows that the caller got in."""
    async with gateway(page_hosts=("berth.example",), insecure_http=insecure) as served:
        for path in (FILTER, "/v1/volcano/enqueue"):
            assert (await http(served.http, path, {}, headers=headers))[0] == status
        assert (await http(served.http, "/healthz", headers=headers))[0] == 200


async def test_requests_are_bounded_and_checked():
    async with gateway() as served:
        assert (await http(served.http, FILTER, data=io.BytesIO(b" " * (LARGEST_REQUEST + 1))))[0] == 413
        broken = {**ASK, "Pod": {"metadata": {"name": "p"}, "spec": {"priority": "high"}}}
        for body, cause in (([], "Expected `object`"), ({"Pod": {}}, "NodeNames"), (broken, "spec.priority")):
            status, answer = await http(served.http, FILTER, body)
            assert status == 400 and cause in answer["error"]["message"]


async def test_a_request_that_says_it_is_too_large_is_refused_unread():
    async with gateway() as served:
        reader, writer = await asyncio.open_connection(*served.http)
        writer.write(f"POST {FILTER} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {2**32}\r\n\r\n".encode())
        assert b" 413 " in await asyncio.wait_for(reader.readline(), 10)
        writer.close()


@pytest.mark.parametrize(("limit", "most"), [("_MOST_REQUESTS", 1), ("_MOST_BYTES", 1000)])
async def test_a_crowd_is_told_busy_until_a_stalled_request_has_timed_out(monkeypatch, limit, most):
    monkeypatch.setattr(bounds, limit, most)
    monkeypatch.setattr(bounds, "_PATIENCE", 2)

    async def busy():
        status, answer = await http(served.http, FILTER, ASK)
        return status == 503 and answer["error"]["code"] == "busy"

    async with gateway() as served:
        reader, writer = await asyncio.open_connection(*served.http)
        writer.write(f"POST {FILTER} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\n\r\n".encode())
        await until(busy)
        assert (await http(served.http, "/healthz"))[0] == 200
        assert b" 408 " in await reader.readline()
        writer.close()
        assert (await http(served.http, FILTER, ASK))[0] == 200


@pytest.mark.parametrize("listener", ["http", "karmada"])
async def test_a_port_in_use_is_refused(listener):
    async with gateway() as served:
        with pytest.raises(BadRequestError, match="cannot listen on"):
            async with gateway(**{listener: getattr(served, listener)}):
                pass
