"""JSON in messages of bounded size: what does not fit in one is deflated, and then cut into parts."""

import asyncio
import zlib
from collections.abc import Mapping
from typing import TypeVar

import msgspec

from berth.bus.errors import BadRequestError

T = TypeVar("T")

DEFLATED = {"Content-Encoding": "deflate"}
LARGEST = 256 * 2**20  # of any value, as JSON

_QUICK = 2**16


encode = msgspec.json.encode


def decode(data: bytes | msgspec.Raw, kind: type[T], place: str) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise BadRequestError(f"{place}: {error}") from None


async def deflate(data: bytes) -> bytes:
    return zlib.compress(data, 1) if len(data) < _QUICK else await asyncio.to_thread(zlib.compress, data, 1)


def inflate(data: bytes, place: str) -> bytes:
    """Its checksum also shows that no part is missing."""
    inflater = zlib.decompressobj()
    try:
        plain = inflater.decompress(data, LARGEST)
    except zlib.error as error:
        raise BadRequestError(f"{place}: {error}") from None
    if not inflater.eof:
        raise BadRequestError(f"{place}: the deflated data is cut short, or above {LARGEST >> 20} MiB")
    return plain


def cut(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]


async def pack(data: bytes, limit: int) -> tuple[list[bytes], dict[str, str]]:
    """The parts, and the headers that say how to read them."""
    return ([data], {}) if len(data) <= limit else (cut(await deflate(data), limit), dict(DEFLATED))


def unpack(data: bytes, headers: Mapping[str, str] | None, place: str) -> bytes:
    return inflate(data, place) if DEFLATED.items() <= (headers or {}).items() else data
