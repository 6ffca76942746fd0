"""The HTTP listener. A feature is a list of routes; this adds credentials, bounds, errors and traces."""

import logging
import ssl
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler, Middleware
from opentelemetry import trace

from berth import telemetry
from berth.bus import codec
from berth.bus.errors import BadRequestError, BerthError
from berth.bus.messages import Failure, Refusal
from berth.bus.tasks import Complaints
from berth.manifests.errors import InputError
from berth_gateway.access import Access
from berth_gateway.bounds import LARGEST_REQUEST, bounding
from berth_gateway.settings import Address

T = TypeVar("T")


def _quotes_no_request(record: logging.LogRecord) -> bool:
    """aiohttp logs the bytes that it could not parse, and they may hold a token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


log = logging.getLogger(__name__)
log.addFilter(_quotes_no_request)


async def body(request: web.Request, schema: type[T]) -> T:
    return codec.decode(await request.read(), schema, "the request")


def reply(content: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(content), status=status, content_type="application/json")


@asynccontextmanager
async def serving(
    address: Address, access: Access, routes: Iterable[web.RouteDef], public: Iterable[web.RouteDef]
) -> AsyncIterator[None]:
    """The `public` routes need no credentials, and make no spans."""
    app = web.Application(client_max_size=LARGEST_REQUEST)
    exempt = set(app.add_routes(public))
    app.add_routes(routes)
    app.middlewares.extend(
        [_refusing, _guarding(address, access, {route.resource for route in exempt}), bounding()]
    )
    runner = web.AppRunner(app, logger=log, access_log=None, shutdown_timeout=1, auto_decompress=False)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host, address.port, ssl_context=_tls(access)).start()
        except OSError as error:
            raise BadRequestError(f"cannot listen on {address}: {error.strerror}") from None
        yield
    finally:
        await runner.cleanup()


def _tls(access: Access) -> ssl.SSLContext | None:
    def renew(connection: ssl.SSLObject, *_: object) -> None:
        connection.context = access.secrets().tls or connection.context

    if context := access.secrets().tls:
        context.sni_callback = renew
    return context


@web.middleware
async def _refusing(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (InputError, BadRequestError) as error:
        return reply(Refusal(Failure(BadRequestError.code, str(error))), 400)
    except BerthError as error:
        return reply(Refusal(Failure(error.code, str(error))), 503)


def _guarding(address: Address, access: Access, public: set[web.AbstractResource | None]) -> Middleware:
    complaints = Complaints(f"refusing a caller of {address}")  # schedulers and the API server just carry on

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        resource = request.match_info.route.resource
        if resource and resource in public:
            return await handler(request)
        certified = bool(request.get_extra_info("peercert"))
        in_path = request.match_info.get("token", "")
        if not access.admits(request.headers.get("Authorization", ""), certified=certified, in_path=in_path):
            complaints.add("it has neither the token nor a client certificate")
            text = "a client certificate or a bearer token is required"
            raise web.HTTPUnauthorized(text=text, headers={"WWW-Authenticate": "Bearer"})
        name = f"{request.method} {resource.canonical if resource else ''}".strip()  # never the path
        parent = telemetry.context_of(request.headers)
        with telemetry.tracer.start_as_current_span(name, parent, trace.SpanKind.SERVER):
            return await handler(request)

    return guard
