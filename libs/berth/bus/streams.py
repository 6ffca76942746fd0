"""The few JetStream calls that berth makes. All work on NATS 2.9, and none needs a consumer."""

import logging
import secrets
from typing import Any, TypeVar

import msgspec

from berth.bus import codec, subjects
from berth.bus.connection import Bus, Headers, NobodyListensError
from berth.bus.errors import BadRequestError, UnavailableError

log = logging.getLogger(__name__)

_NO_STREAM, _NO_MESSAGE, _NAME_TAKEN, _WRONG_SEQUENCE = 10059, 10037, 10058, 10071


class MissingStreamError(UnavailableError):
    """It has not been created yet, or the bus has lost it."""


class ConflictError(UnavailableError):
    """Somebody else wrote first."""


class Stored(msgspec.Struct):
    seq: int
    data: bytes = b""
    hdrs: bytes = b""

    @property
    def headers(self) -> Headers:
        lines = (line.partition(":") for line in self.hdrs.decode(errors="replace").splitlines()[1:])
        return {name: value.strip() for name, _, value in lines if name}


class Extent(msgspec.Struct):
    identity: str  # differs once the stream has been made anew
    first: int
    last: int


class _Error(msgspec.Struct):
    err_code: int = 0
    description: str = ""


class _Reply(msgspec.Struct):
    """The parts of JetStream's replies that berth reads."""

    error: _Error | None = None
    seq: int = 0
    message: Stored | None = None
    config: dict[str, Any] = {}
    state: dict[str, Any] = {}
    cluster: dict[str, Any] | None = None
    streams: list[str] | None = None
    total: int = 0


class Stream:
    def __init__(self, bus: Bus, name: str) -> None:
        self._bus, self._name = bus, name
        self._written: int | None = None  # on which connection it was seen to have had a message

    @property
    def part_size(self) -> int:
        """Of a stored message: reading it back wraps it in base64."""
        return self._bus.message_limit // 2

    async def ensure(self, **config: object) -> None:
        """Creates the stream. One that exists keeps the limits that an operator may have given it."""
        try:
            await self.extent()
        except MissingStreamError:
            config |= {"name": self._name, "num_replicas": self._bus.settings.replicas, "storage": "file"}
            await self._api("CREATE", description=f"berth {secrets.token_hex(8)}", **config)

    async def extent(self) -> Extent:
        """In a long election any server answers for itself, however far behind it is."""
        reply = await self._api("INFO")
        if reply.cluster is not None and not reply.cluster.get("leader"):
            raise UnavailableError(f"stream {self._name} has no leader")
        return Extent(reply.config.get("description", ""), reply.state["first_seq"], reply.state["last_seq"])

    async def last(self, subject: str) -> Stored | None:
        return await self._get(last_by_subj=subject)

    async def after(self, position: int, subject: str) -> Stored | None:
        return await self._get(seq=position + 1, next_by_subj=subject)

    async def append(self, subject: str, data: bytes, headers: Headers | None = None) -> int:
        try:
            return _checked(await self._bus.request(subject, data, headers), self._name).seq
        except NobodyListensError:
            raise MissingStreamError(f"stream {self._name} is not available") from None

    async def trim(self, subject: str, before: int) -> None:
        """One by one: a restarted cluster of NATS 2.9.10 replays any purge as one of the whole stream."""
        while (oldest := await self.after(0, subject)) and oldest.seq < before:
            await self._api("MSG.DELETE", seq=oldest.seq, no_erase=True)

    async def _get(self, **which: object) -> Stored | None:
        """NATS 2.9.10 crashes when asked for a message of a stream that it is still creating."""
        if self._written != (connection := self._bus.reconnections):
            if not (await self.extent()).last:
                return None
            self._written = connection
        return (await self._api("MSG.GET", **which)).message

    async def _api(self, verb: str, **body: object) -> _Reply:
        try:
            return await _call(self._bus, f"{verb}.{self._name}", body)
        except MissingStreamError:
            self._written = None
            raise


V = TypeVar("V")


class Log(Stream):
    """A stream that is read from one message to the next."""

    def read(self, stored: Stored, kind: type[V]) -> V | None:
        place = f"message {stored.seq} of stream {self._name}"
        try:
            return codec.decode(codec.unpack(stored.data, stored.headers, place), kind, place)
        except BadRequestError as error:
            log.warning("skipping %s", error)
            return None


class Bucket(Stream):
    """A cluster's key-value bucket."""

    def __init__(self, bus: Bus, cluster: str) -> None:
        super().__init__(bus, subjects.bucket_stream(cluster))
        self.cluster = cluster

    async def create(self) -> None:
        everything = subjects.bucket_key(self.cluster, ">")
        await self.ensure(
            subjects=[everything], max_msgs_per_subject=1, discard="new", allow_rollup_hdrs=True
        )

    async def get(self, key: str) -> Stored | None:
        return await self.last(subjects.bucket_key(self.cluster, key))

    async def read(self, key: str, kind: type[V]) -> tuple[V | None, int]:
        """The value, None if it is missing or malformed; and the revision that a write must expect."""
        stored = await self.get(key)
        if stored is None:
            return None, 0
        try:
            return codec.decode(stored.data, kind, f"key {key} of {self._name}"), stored.seq
        except BadRequestError as error:
            log.warning("ignoring %s", error)
            return None, stored.seq

    async def put(self, key: str, data: bytes, expected: int | None = None) -> int:
        headers = {} if expected is None else {"Nats-Expected-Last-Subject-Sequence": str(expected)}
        return await self.append(subjects.bucket_key(self.cluster, key), data, headers)


async def cluster_names(bus: Bus) -> list[str]:
    names: list[str] = []
    while (page := await _call(bus, "NAMES", {"offset": len(names)})).streams:
        names += page.streams
        if len(names) >= page.total:
            break
    ours = (name for name in names if name.startswith(subjects.BUCKET_PREFIX))
    return sorted(subjects.name_of(name.removeprefix(subjects.BUCKET_PREFIX)) for name in ours)


async def _call(bus: Bus, verb: str, body: dict[str, object]) -> _Reply:
    try:
        data = await bus.request(f"$JS.API.STREAM.{verb}", codec.encode(body) if body else b"")
    except NobodyListensError:
        raise UnavailableError("JetStream does not answer: start nats-server with -js") from None
    return _checked(data, verb.rpartition(".")[2])


def _checked(data: bytes, stream: str) -> _Reply:
    reply = msgspec.json.decode(data, type=_Reply)
    if reply.error is None or reply.error.err_code in (_NO_MESSAGE, _NAME_TAKEN):
        return reply
    kind = {_NO_STREAM: MissingStreamError, _WRONG_SEQUENCE: ConflictError}.get(reply.error.err_code)
    raise (kind or UnavailableError)(f"stream {stream}: {reply.error.description}")
