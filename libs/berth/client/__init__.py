"""What a scheduler imports to ask berth questions and to follow its decisions."""

from berth.bus.errors import (
    BadRequestError,
    BerthError,
    BusyError,
    FellBehindError,
    NoRoomError,
    NotFoundError,
    StaleError,
    UnavailableError,
)
from berth.bus.messages import AddedNodes, Answer, Estimates, Event, Eviction, Planned
from berth.bus.settings import BusSettings
from berth.client.client import Client, connect

__all__ = [
    "AddedNodes",
    "Answer",
    "BadRequestError",
    "BerthError",
    "BusSettings",
    "BusyError",
    "Client",
    "Estimates",
    "Event",
    "Eviction",
    "FellBehindError",
    "NoRoomError",
    "NotFoundError",
    "Planned",
    "StaleError",
    "UnavailableError",
    "connect",
]
