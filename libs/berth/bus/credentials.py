"""Credentials for NATS, in an address or a `.creds` file.

nats-py's own reader never returns from a file without a token, and misreads CRLF.
"""

import base64
import json
import re
from collections.abc import Callable
from pathlib import Path

from berth.bus.errors import BadRequestError

_BLOCKS = re.compile(
    r"BEGIN NATS USER JWT-+\s+([\w.=-]+)\s.*BEGIN USER NKEY SEED-+\s+(SU[A-Z2-7]{56})\s", re.DOTALL
)
_ADDRESS = re.compile(r"(\w+://)?+(?:[^/?#]*@)?((?:\[[^]@]*\]|[^:/?#@]*)(?::\d*)?(?:[/?#][^@]*)?)", re.ASCII)


def without_credentials(urls: str) -> str:
    """For messages. What cannot be taken apart is not quoted, since any of it may be a password."""
    found = [_ADDRESS.fullmatch(url.strip()) for url in urls.split(",")]
    if not all(found):
        raise BadRequestError(
            "cannot use the NATS address: write nats://USER:PASSWORD@HOST:PORT, "
            "with a password that has none of / ? # and no comma"
        )
    return ",".join(match.expand(r"\1\2") for match in found if match)


def login(path: str) -> dict[str, Callable[..., bytes]]:
    """Options for nats-py. Each connection reads the file again, since it may have been renewed."""
    import nkeys  # type: ignore[import-untyped]  # slow to import

    def sign(nonce: str) -> bytes:
        return base64.b64encode(nkeys.from_seed(_read(path)[1]).sign(nonce.encode()))

    _read(path)
    return {"user_jwt_cb": lambda: _read(path)[0], "signature_cb": sign}


def _read(path: str) -> tuple[bytes, bytes]:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise BadRequestError(f"BERTH_NATS_CREDENTIALS: {path}: {error.strerror}") from None
    if not (found := _BLOCKS.search(data.decode(json.detect_encoding(data), "replace"))):
        raise BadRequestError(f"BERTH_NATS_CREDENTIALS: {path} does not hold a user's JWT and seed")
    return found[1].encode(), found[2].encode()
