"""Where the gateway listens, and for whom. Importing this loads no server."""

from ipaddress import ip_address
from typing import NamedTuple

import msgspec

from berth.bus.settings import BusSettings


class Address(NamedTuple):
    host: str
    port: int

    @property
    def is_loopback(self) -> bool:
        """A name never is, since a lookup would decide who can connect."""
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return False

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class SecretFiles(NamedTuple):
    tls_cert: str = ""
    tls_key: str = ""
    client_ca: str = ""
    token_file: str = ""
    prefix: str = "tls"  # of the flags that name the certificate and the key, for messages


class GatewaySettings(msgspec.Struct, frozen=True, kw_only=True):
    bus: BusSettings = BusSettings()
    cluster: str = "default"
    http: Address = Address("127.0.0.1", 8080)
    karmada: Address | None = None
    karmada_queues: bool = False
    files: SecretFiles = SecretFiles()
    webhook: Address | None = None
    webhook_files: SecretFiles = SecretFiles()  # only a certificate: the API server shows no credentials
    insecure_http: bool = False  # that listener has no TLS and asks for no credentials, wherever it is
    insecure_karmada: bool = False
    jaeger: str = ""  # where a browser finds it
    page_hosts: tuple[str, ...] = ()  # names, besides localhost, under which the page is served without TLS
