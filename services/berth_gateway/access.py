"""Who may call a listener: anyone on loopback, and elsewhere only those with credentials, over TLS."""

import hmac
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
            raise BadRequestError("--tls-cert and --tls-key go together, and --client-ca needs both")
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

    def admits(self, authorization: str, *, certified: bool) -> bool:
        """`certified` says that the caller has shown a certificate of the client CA."""
        secrets = self.secrets()
        if certified or not (secrets.ca or secrets.token):
            return True
        scheme, _, token = authorization.encode(errors="replace").partition(b" ")
        return scheme.lower() == b"bearer" and bool(token) and hmac.compare_digest(token, secrets.token)


def access_for(listener: str, address: Address, files: SecretFiles, *, insecure: bool) -> Access:
    """`listener` is the name of its flag."""
    if insecure:
        return Access(SecretFiles())
    if not (address.is_loopback or (files.tls_cert and (files.client_ca or files.token_file))):
        raise BadRequestError(
            f"--{listener} {address} is not a loopback address, so it needs --tls-cert and --tls-key, with "
            f"--client-ca or --token-file; --insecure-{listener} serves anyone, without TLS"
        )
    return Access(files)


def _read(files: SecretFiles) -> list[bytes]:
    contents = []
    flags = (f"{files.prefix}-cert", f"{files.prefix}-key", "client-ca", "token-file")
    for flag, path in zip(flags, files, strict=False):
        place = f"--{flag} {path}"
        try:
            contents.append(Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf").strip() if path else b"")
        except OSError as error:
            raise BadRequestError(f"{place}: {error.strerror}") from None
        if path and not contents[-1]:
            raise BadRequestError(f"{place}: the file is empty")
    return contents


def _secrets(files: SecretFiles, contents: list[bytes]) -> Secrets:
    cert, key, ca, token = contents
    return Secrets(cert, key, ca, token, _context(files) if cert else None)


def _context(files: SecretFiles) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(files.tls_cert, files.tls_key, password="")
    except OSError as error:
        pair = f"--{files.prefix}-cert {files.tls_cert} and --{files.prefix}-key {files.tls_key}"
        raise BadRequestError(f"{pair} are not a PEM certificate and its unencrypted key: {error}") from None
    if files.client_ca:
        context.verify_mode = ssl.CERT_OPTIONAL  # probes have no certificate, and a token will do too
        try:
            context.load_verify_locations(files.client_ca)
        except OSError as error:
            raise BadRequestError(
                f"--client-ca {files.client_ca} is not a PEM certificate: {error}"
            ) from None
    return context
