"""Keeps other sites from using a visitor's browser to call the gateway, or to frame its page."""

from collections.abc import Collection, Iterable
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler

from berth.hosts import is_ours

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}


def guarded(handler: Handler, hosts: Collection[str], *, linkable: bool = False) -> Handler:
    """Another site may link to what is `linkable`, and may not ask for anything else."""

    async def guard(request: web.Request) -> web.StreamResponse:
        _check_name(request, hosts)
        if not linkable and request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
            raise web.HTTPForbidden(text="other sites may not ask for this\n")
        if request.method == "POST" and request.content_type != "application/json":  # no form can send that
            raise web.HTTPUnsupportedMediaType(text="send the request as application/json\n")
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    return guard


def for_programs(routes: Iterable[web.RouteDef], hosts: Collection[str] | None) -> list[web.RouteDef]:
    """For `POST` routes that no page calls. Without `hosts`, a program may call them under any name."""

    def closed(handler: Handler) -> Handler:
        async def guard(request: web.Request) -> web.StreamResponse:
            if hosts is not None:
                _check_name(request, hosts)
            if "Origin" in request.headers:  # a browser adds it to every POST
                raise web.HTTPForbidden(text="a browser may not ask for this\n")
            return await handler(request)

        return guard

    return [web.post(route.path, closed(cast(Handler, route.handler))) for route in routes]


def _check_name(request: web.Request, hosts: Collection[str]) -> None:
    """Under TLS, the certificate vouches for the name."""
    if not (request.secure or is_ours(request.host, hosts)):
        raise web.HTTPForbidden(text="the gateway is not served under this name; add it to --page-hosts\n")
