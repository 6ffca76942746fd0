"""All that a session decides on, as it is saved in a file."""

from typing import Literal

from berth.core.model.base import Value
from berth.core.model.cluster import AnyRecord
from berth.core.model.decisions import NO_MEMORY, Memory
from berth.core.model.estimates import Reservation


class Snapshot(Value, frozen=True, omit_defaults=False, kw_only=True):
    """Later releases may add fields, and must go on reading this version."""

    api_version: Literal["berth.dev/v1alpha1"] = "berth.dev/v1alpha1"
    kind: Literal["Snapshot"] = "Snapshot"
    version: Literal[1] = 1
    cluster: str
    time: float
    memory: Memory = NO_MEMORY
    reservations: tuple[Reservation, ...] = ()
    records: tuple[AnyRecord, ...]
