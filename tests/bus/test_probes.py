"""The listener of a service's probes and metrics."""

import asyncio
import socket

from berth.bus.probes import serve_probes
from tests.support.gateway import http
from tests.support.servers import HOST, eventually, free_port
from tests.support.stack import running


async def test_on_loopback_no_other_site_reads_the_metrics():
    port = free_port()
    async with running(serve_probes((HOST, port), lambda: "")):
        await asyncio.to_thread(eventually, lambda: socket.create_connection((HOST, port)).close() is None)
        for name, status in (("localhost", 200), (HOST, 200), ("other.example", 403)):
            assert (await http(f"{HOST}:{port}", "/metrics", headers={"Host": name}))[0] == status
