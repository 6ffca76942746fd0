"""The gateway of `berth up`, which has no TLS and so stays on loopback."""

import asyncio
import socket
from contextlib import ExitStack, suppress
from http.client import HTTPConnection, HTTPException

from berth_cli.status import StackError, UsageError
from berth_gateway.settings import Address


class Gateway:
    """Raises UsageError for an address that cannot be used, before anything has started."""

    def __init__(
        self,
        http: Address | None = None,
        karmada: Address | None = None,
        *,
        queues: bool = False,
        jaeger: str = "",
    ) -> None:
        with ExitStack() as taken:
            self.karmada = karmada and _claim(karmada, taken)
            self._http = _claim(http or Address("127.0.0.1", 0), taken)
        self.page = f"http://{self._http}/"
        self.flags = [f"--http={self._http}", f"--jaeger={jaeger}"]
        if self.karmada:
            self.flags += [f"--karmada={self.karmada}", *(["--karmada-queues"] if queues else [])]
        self.flags += ["--tls-cert=", "--tls-key=", "--client-ca=", "--token-file="]  # ignores BERTH_*

    async def ready(self, patience: float) -> None:
        deadline = asyncio.get_running_loop().time() + patience
        while not await asyncio.to_thread(self._answers):
            if asyncio.get_running_loop().time() > deadline:
                raise StackError(f"the gateway was not ready within {patience:g} s")
            await asyncio.sleep(0.05)

    def _answers(self) -> bool:
        with suppress(OSError, HTTPException), ExitStack() as stack:
            connection = HTTPConnection(*self._http, timeout=1)
            stack.callback(connection.close)
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        return False


def _claim(address: Address, taken: ExitStack) -> Address:
    if not address.is_loopback:
        raise UsageError(
            f"{address} is not a loopback address; `berth serve gateway` serves others, with TLS"
        )
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = taken.enter_context(socket.create_server(address, family=family))
    except OSError as error:
        raise UsageError(f"cannot listen on {address}: {error.strerror}") from None
    return Address(*listener.getsockname()[:2])
