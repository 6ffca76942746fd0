"""Keeps other sites from using a visitor's browser to read or frame the page."""

from collections.abc import Collection
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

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
        if not (request.secure or _is_ours(request.host, hosts)):
            raise web.HTTPForbidden(text="the page is not served under this name; add it to --page-hosts\n")
        if not linkable and request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
            raise web.HTTPForbidden(text="other sites may not ask for this\n")
        if request.method == "POST" and request.content_type != "application/json":  # no form can send that
            raise web.HTTPUnsupportedMediaType(text="send the request as application/json\n")
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    return guard


def _is_ours(host: str, hosts: Collection[str]) -> bool:
    """A site can point a name of its own at this server, but not an address, nor any name under TLS."""
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or name in hosts or bool(ip_address(name))
    return False
