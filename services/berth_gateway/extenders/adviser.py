"""Asks the arbiter for the extenders. Without an answer nothing is refused, and nobody may be evicted."""

import asyncio
import time
from typing import TypeVar

import msgspec

from berth.bus.errors import BerthError
from berth.bus.messages import GuideQuestion, Question, TurnQuestion
from berth.bus.tasks import Complaints
from berth.core.model.guidance import Go, Guidance
from berth.core.model.pods import Pod
from berth.manifests import kinds
from berth.manifests.catalog import facts_of, state
from berth_gateway.link import Link

G = TypeVar("G", bound=Go)

PATIENCE = 1.0
_FRESH_PATIENCE = 3.0  # for a whole session
_REST = 4  # after a failure, nothing is asked for this many times as long as it took
_REMEMBERED = 0.5


class Adviser:
    """Takes pods as JSON. Only their records go on the bus."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._complaints = Complaints("letting the scheduler go on alone")
        self._resting_until = 0.0
        self._recent: dict[str, asyncio.Task[Guidance]] = {}

    async def pod(self, pod: msgspec.Raw) -> Guidance:
        return await self._ask(GuideQuestion(_record(pod), timeout=PATIENCE), Guidance)

    async def recent(self, uid: str, pod: msgspec.Raw) -> Guidance:
        """One question serves the calls about a pod that come together, one for each node."""
        if uid not in self._recent:
            question = GuideQuestion(_record(pod), timeout=PATIENCE)
            self._recent[uid] = asyncio.create_task(self._ask(question, Guidance))
            asyncio.get_running_loop().call_later(_REMEMBERED, self._recent.pop, uid)
        return await asyncio.shield(self._recent[uid])

    async def victims(self, pod: msgspec.Raw) -> tuple[str, ...]:
        """By the decisions on all that has happened until now."""
        question = GuideQuestion(_record(pod), fresh=True, timeout=_FRESH_PATIENCE)
        try:
            return (await self._link.ask(question, Guidance)).victims
        except BerthError as error:
            self._complaints.add(error)
            return ()

    async def group(self, source: str, created: float | None) -> Go:
        return await self._ask(TurnQuestion(source, created, timeout=PATIENCE), Go)

    async def _ask(self, question: Question, result: type[G]) -> G:
        """An arbiter that has frozen must not cost every pod a timeout."""
        start = time.monotonic()
        if start < self._resting_until:
            return result()
        try:
            found = await self._link.ask(question, result)
        except BerthError as error:
            self._complaints.add(error)
            self._resting_until = time.monotonic() + _REST * (time.monotonic() - start)
            return result()
        self._complaints.clear()
        return found


def _record(pod: msgspec.Raw) -> Pod:
    record = facts_of(kinds.manifest(kinds.POD, "v1", pod), state)[0]
    assert isinstance(record, Pod)
    return record
