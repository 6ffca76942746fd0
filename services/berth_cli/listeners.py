"""The flags that say where the gateway listens."""

from berth_cli.options import Parser, address
from berth_gateway.settings import Address


def add_listeners(parser: Parser, http: Address | None) -> None:
    extenders = "serve the extenders of kube-scheduler and Volcano" + (f" (default: {http})" if http else "")
    parser.flag("--http", type=listener, default=http, metavar="HOST:PORT", help=extenders)
    parser.flag("--karmada", type=listener, metavar="HOST:PORT", help="serve Karmada's estimator protocol")
    parser.flag(
        "--karmada-queues",
        action="store_true",
        help="apply the limits of the namespace's queue, and count what it could reclaim",
    )


def listener(text: str) -> Address:
    host, port = address(text)
    return Address("127.0.0.1" if host == "localhost" else host, port)
