"""Who may call a listener: anyone on loopback, and elsewhere only those with credentials, over TLS."""

import hmac
import json
import ssl
import time
from pathlib import Path
from typing import NamedTuple

from berth.bus.errors import BadRequestError
from berth.bus.tasks import Complaints
from berth_gateway.settings import Address, SecretFiles

_RECHECK = 1.0  # seconds


class Secrets(NamedTuple):
    cert: bytes
    key: bytes
    ca: bytes
    token: bytes
    tls: ssl.SSLContext | None


class Access:
    """Follows its files as they are renewed. While they are unusable, the last good ones serve."""

    def __init__(self, files: SecretFiles) -> None:
        if bool(files.tls_cert) != bool(files.tls_key) or (files.client_ca and not files.tls_cert):
            raise BadRequestError("{} and {} go together, and {} needs both".format(*files.flags))
        self.has_tls = bool(files.tls_cert)
        self._files, self._complaints = files, Complaints("renewing credentials")
        self._contents = _read(files)
        self._secrets, self._checked = _secrets(files, self._contents), time.monotonic()

    def secrets(self) -> Secrets:
        if time.monotonic() > self._checked + _RECHECK:
            self._checked = time.monotonic()
            try:
                if (contents := _read(self._files)) != self._contents:
                    self._secrets, self._contents = _secrets(self._files, contents), contents
                self._complaints.clear()
            except BadRequestError as error:
                self._complaints.add(error)
        return self._secrets

    def admits(self, authorization: str, *, certified: bool, in_path: str = "") -> bool:
        """`certified` says that the caller has shown a certificate of the client CA."""
        secrets = self.secrets()
        if certified or not (secrets.ca or secrets.token):
            return True
        scheme, _, bearer = authorization.partition(" ")
        shown = filter(None, (in_path, bearer if scheme.lower() == "bearer" else ""))
        return any(hmac.compare_digest(token.encode(errors="replace"), secrets.token) for token in shown)


def access_for(listener: str, address: Address, files: SecretFiles, *, insecure: bool) -> Access:
    """`listener` is the name of its flag. The API server calls only over TLS, so the webhook keeps that."""
    if insecure:
        return Access(files._replace(client_ca="", token_file="") if listener == "webhook" else SecretFiles())
    if not (address.is_loopback or (files.tls_cert and (files.client_ca or files.token_file))):
        needs = "{} and {}, with {} or {}".format(*files.flags)
        raise BadRequestError(
            f"--{listener} {address} is not a loopback address, so it needs {needs}; "
            f"--insecure-{listener} serves anyone"
        )
    return Access(files)


def _read(files: SecretFiles) -> list[bytes]:
    return [_content(flag, path) if path else b"" for flag, path in zip(files.flags, files[:4], strict=True)]


def _content(flag: str, path: str) -> bytes:
    try:
        data = Path(path).read_bytes()
        content = data.decode(json.detect_encoding(data)).strip().encode()
    except OSError as error:
        raise BadRequestError(f"{flag} {path}: {error.strerror}") from None
    except UnicodeError:
        raise BadRequestError(f"{flag} {path}: not text; save it as UTF-8") from None
    if not content:
        raise BadRequestError(f"{flag} {path}: the file is empty")
    return content


def _secrets(files: SecretFiles, contents: list[bytes]) -> Secrets:
    cert, key, ca, token = contents
    if not token.decode().isprintable():  # no caller could send it
        raise BadRequestError(f"{files.flags[3]} {files.token_file}: a token is one line of visible text")
    return Secrets(cert, key, ca, token, _context(files) if cert else None)


def _context(files: SecretFiles) -> ssl.SSLContext:
    cert, key, ca, _ = files.flags
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(files.tls_cert, files.tls_key, password="")
    except OSError as error:
        pair = f"{cert} {files.tls_cert} and {key} {files.tls_key}"
        raise BadRequestError(f"{pair} are not a PEM certificate and its unencrypted key: {error}") from None
    if files.client_ca:
        context.verify_mode = ssl.CERT_OPTIONAL  # probes have no certificate, and a token will do too
        try:
            context.load_verify_locations(files.client_ca)
        except OSError as error:
            raise BadRequestError(f"{ca} {files.client_ca} is not a PEM certificate: {error}") from None
    return context
