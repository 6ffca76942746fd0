"""A service's HTTP listener: /healthz while its event loop turns, /readyz while it can work, and /metrics."""

import asyncio
from collections.abc import Callable

from aiohttp import web

from berth import hosts, metrics
from berth.bus.errors import BadRequestError


async def serve_probes(address: tuple[str, int], unready: Callable[[], str]) -> None:
    """`unready` says what the service is waiting for, or nothing."""
    scrape = metrics.exposition()
    private = address[0] == "localhost" or hosts.is_loopback(address[0])

    async def measured(request: web.Request) -> web.Response:
        if private and not hosts.is_ours(request.host):
            raise web.HTTPForbidden(text="on loopback, ask under an address or as localhost\n")
        body = await asyncio.to_thread(scrape)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        why = unready()
        return web.Response(text=f"{why or 'ok'}\n", status=503 if why else 200)

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", measured)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address).start()
        except OSError as error:
            raise BadRequestError(f"cannot listen for probes on port {address[1]}: {error}") from None
        await asyncio.Future()
    finally:
        await runner.cleanup()
