"""The gateway's way to the services. The listeners open before the bus is there, and outlive its outages."""

import asyncio
import logging
from typing import TypeVar

from berth.bus.connection import Bus
from berth.bus.errors import UnavailableError
from berth.bus.messages import Question
from berth.bus.questions import ask

log = logging.getLogger(__name__)

T = TypeVar("T")


class Link:
    def __init__(self, cluster: str) -> None:
        self.cluster = cluster
        self._bus: Bus | None = None

    @property
    def connected(self) -> bool:
        return self._bus is not None and self._bus.connected

    @property
    def bus(self) -> Bus:
        if self._bus is None:
            raise UnavailableError("the gateway has not reached NATS yet")
        return self._bus

    async def use(self, bus: Bus) -> None:
        """Runs until it is cancelled."""
        self._bus = bus
        log.info("ready to serve %s", self.cluster)
        await asyncio.Future()

    async def ask(self, question: Question, result: type[T]) -> T:
        """Once, with no retry: every caller has a deadline, and something better to do than wait."""
        return (await ask(self.bus, self.cluster, question, result)).result
