"""The flags that say where the gateway listens."""

import re
from argparse import ArgumentTypeError

from berth_cli.options import Parser, address
from berth_gateway.settings import Address


def add_listeners(parser: Parser, http: Address | None) -> None:
    extenders = f"serve the web page and the schedulers' extenders (default: {http or 'any free port'})"
    parser.flag("--http", type=listener, default=http, metavar="HOST:PORT", help=extenders)
    parser.flag("--jaeger", type=_web_address, default="", metavar="URL", help="where the page links traces")
    parser.flag("--karmada", type=listener, metavar="HOST:PORT", help="serve Karmada's estimator protocol")
    parser.flag(
        "--karmada-queues",
        action="store_true",
        help="apply the limits of the namespace's queue, and count what it could reclaim",
    )


def listener(text: str) -> Address:
    host, port = address(text)
    return Address("127.0.0.1" if host == "localhost" else host, port)


def _web_address(text: str) -> str:
    if text and not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", text):
        raise ArgumentTypeError(
            "expected an address such as http://127.0.0.1:16686, with no password or query"
        )
    return text.rstrip("/")
