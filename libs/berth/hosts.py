"""Which hosts are this machine, and which names another site cannot borrow."""

from collections.abc import Collection
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit


def is_loopback(host: str) -> bool:
    """A name never is, since a lookup would decide who can connect."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return False


def is_ours(header: str, names: Collection[str] = ()) -> bool:
    """Of a `Host` header. A site can point a name of its own at this server, but not an address."""
    with suppress(ValueError):
        name = urlsplit(f"//{header}").hostname or ""
        return name == "localhost" or name in names or bool(ip_address(name))
    return False
