"""Logging in with a .creds file, to a server that trusts an operator."""

import base64
import json
import os

import nkeys
import pytest

from berth.bus.errors import BadRequestError, UnavailableError
from berth.bus.streams import Bucket
from berth.client import BusSettings, connect
from tests.support.servers import Nats

UNLIMITED = {"subs": -1, "data": -1, "payload": -1}


def key(prefix):
    return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), prefix))


def token(issuer, subject, **claims):
    def text(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    body = {
        "iss": issuer.public_key.decode(),
        "sub": subject.public_key.decode(),
        "nats": claims | {"version": 2},
    }
    signed = b".".join(
        text(json.dumps(part).encode()) for part in ({"typ": "JWT", "alg": "ed25519-nkey"}, body)
    )
    return (signed + b"." + text(issuer.sign(signed))).decode()


def credentials(account):
    user = key(nkeys.PREFIX_BYTE_USER)
    blocks = {
        "NATS USER JWT": token(account, user, type="user", **UNLIMITED),
        "USER NKEY SEED": user.seed.decode(),
    }
    return "".join(
        f"-----BEGIN {name}-----\n{text}\n------END {name}------\n\n" for name, text in blocks.items()
    )


@pytest.fixture
def trusting(tmp_path):
    operator = key(nkeys.PREFIX_BYTE_OPERATOR)
    account, system = (key(nkeys.PREFIX_BYTE_ACCOUNT) for _ in range(2))
    limits = {**UNLIMITED, "conn": -1, "mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1}
    accounts = {
        account.public_key.decode(): token(operator, account, type="account", limits=limits),
        system.public_key.decode(): token(operator, system, type="account"),
    }
    config = tmp_path / "nats.conf"
    config.write_text(
        f"operator: {token(operator, operator, type='operator')}\nresolver: MEMORY\n"
        f"system_account: {system.public_key.decode()}\nresolver_preload: {json.dumps(accounts)}\n"
    )
    with Nats(tmp_path, "-c", config) as server:
        server.account = account
        yield server


def settings(server, folder, content):
    (folder / "user.creds").write_text(content)
    return BusSettings.from_environment(server.url, {"BERTH_NATS_CREDENTIALS": str(folder / "user.creds")})


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf"])
async def test_a_user_of_the_account_gets_in(trusting, tmp_path, newline):
    content = credentials(trusting.account).replace("\n", newline)
    async with connect(settings(trusting, tmp_path, content)) as client:
        await Bucket(client._bus, "prod").create()
        assert await client.clusters() == ["prod"]


async def test_a_user_of_an_unknown_account_does_not(trusting, tmp_path):
    stranger = settings(trusting, tmp_path, credentials(key(nkeys.PREFIX_BYTE_ACCOUNT)))
    with pytest.raises(UnavailableError, match="Authorization Violation"):
        async with connect(stranger):
            pass


@pytest.mark.parametrize("kept", [0, 30, -45], ids=["empty", "header-only", "half-a-seed"])
async def test_a_file_that_was_cut_short_is_named(trusting, tmp_path, kept):
    with pytest.raises(BadRequestError, match=r"BERTH_NATS_CREDENTIALS: .*user\.creds"):
        async with connect(settings(trusting, tmp_path, credentials(trusting.account)[:kept])):
            pass
