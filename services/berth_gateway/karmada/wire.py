"""The messages of estimator.proto, built from its compiled descriptor."""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from berth.manifests.errors import FieldError

Message = Any  # the classes exist only at run time

_COMPILED = files("berth_gateway.karmada").joinpath("estimator.binpb").read_bytes()
_MESSAGES = message_factory.GetMessages(
    descriptor_pb2.FileDescriptorSet.FromString(_COMPILED).file, descriptor_pool.DescriptorPool()
)
_PACKAGE = "github.com.karmada_io.karmada.pkg.estimator.service"

SERVICE = f"{_PACKAGE}.Estimator"


def message(kind: str, /, **fields: object) -> Message:
    return _MESSAGES[f"{_PACKAGE}.{kind}"](**fields)


def parse(kind: str, data: bytes, field: str = "") -> Message:
    parsed = message(kind)
    try:
        parsed.ParseFromString(data)
    except DecodeError:
        raise FieldError(field, f"cannot be parsed as a protobuf message of type {kind}") from None
    return parsed
