"""Where the gateway listens, and for whom. Importing this loads no server."""

from typing import NamedTuple

import msgspec

from berth import hosts
from berth.bus.settings import BusSettings


class Address(NamedTuple):
    host: str
    port: int

    @property
    def is_loopback(self) -> bool:
        return hosts.is_loopback(self.host)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class SecretFiles(NamedTuple):
    tls_cert: str = ""
    tls_key: str = ""
    client_ca: str = ""
    token_file: str = ""
    flags: tuple[str, str, str, str] = ("--tls-cert", "--tls-key", "--client-ca", "--token-file")


WEBHOOK_FLAGS = ("--webhook-cert", "--webhook-key", "--webhook-client-ca", "--webhook-token-file")


class GatewaySettings(msgspec.Struct, frozen=True, kw_only=True):
    bus: BusSettings = BusSettings()
    cluster: str = "default"
    http: Address = Address("127.0.0.1", 8080)
    karmada: Address | None = None
    karmada_queues: bool = False
    files: SecretFiles = SecretFiles()
    webhook: Address | None = None
    webhook_files: SecretFiles = SecretFiles(flags=WEBHOOK_FLAGS)
    insecure_http: bool = False  # that listener has no TLS and asks for no credentials, wherever it is
    insecure_karmada: bool = False
    insecure_webhook: bool = False  # it keeps its TLS, which the API server demands
    jaeger: str = ""  # where a browser finds it
    page_hosts: tuple[str, ...] = ()  # names, besides localhost, under which `http` is served without TLS
