"""What happens in the synthetic cluster while the services watch it."""

import asyncio
import itertools
import random
import time
from collections import Counter, deque
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator

from msgspec.structs import replace

from benchmarks.feed import Feed, Lines, written
from benchmarks.synthetic import PRIORITIES, Synthetic
from berth.bus.messages import Event
from berth.core.model.base import Record
from berth.core.model.pods import Group, Pod
from berth.core.model.policies import PriorityClass

JOBS_A_SECOND = 5
_LIFE = 10  # seconds after which a new job is deleted, once it has been decided
_TICK = 0.02


class Traffic:
    """Running pods are replaced by new ones. New gangs arrive, are bound if they may start, and go again."""

    def __init__(self, nodes: int) -> None:
        self._source, self._random = Synthetic(nodes), random.Random(1)
        records = [*self._source.records(), *(PriorityClass(f"p{p}", p) for p in set(PRIORITIES))]
        self.feed = Feed(records)
        self.pods = [record for record in records if isinstance(record, Pod)]
        self.groups = sum(isinstance(record, Group) for record in records)
        self.changes = 0
        self.latencies: list[float] = []
        self.verdicts: Counter[str] = Counter()
        self._numbers = itertools.count()
        self._jobs: dict[str, list[Record]] = {}
        self._arrivals: deque[tuple[float, str]] = deque()
        self._undecided: dict[str, float] = {}

    async def burst(self, changes: int, last: Callable[[], Awaitable[None]]) -> float:
        """As fast as sync reads them. Returns the seconds until `last`, which follows them, has returned.

        They are written out beforehand, since that is the API server's work.
        """
        batches = deque[Lines]()
        for _ in range(changes // 100):
            batches.append(written(self._replacements(50)))
            await asyncio.sleep(0)
        began = time.monotonic()
        while batches:
            await self.feed.send(batches.popleft())
        await last()
        return time.monotonic() - began

    async def one_decision(self) -> None:
        await self._arrive()
        await self._settle()

    async def add(self, records: Iterable[Record]) -> None:
        await self._send([("ADDED", record) for record in records])

    async def steady(self, rate: int, seconds: float) -> None:
        began, before, jobs = time.monotonic(), self.changes, 0
        while (passed := time.monotonic() - began) < seconds:
            if jobs < passed * JOBS_A_SECOND:
                jobs += 1
                await self._arrive()
            while (
                self._arrivals
                and self._arrivals[0][0] < time.monotonic() - _LIFE
                and self._arrivals[0][1] not in self._undecided
            ):
                job = self._arrivals.popleft()[1]
                await self._send([("DELETED", record) for record in reversed(self._jobs.pop(job))])
            await self._send(list(self._replacements((int(passed * rate) - self.changes + before) // 2)))
            await asyncio.sleep(_TICK)
        await self._settle()

    async def schedule(self, events: AsyncIterable[Event]) -> None:
        async for event in events:
            if not event.queue:
                continue
            if since := self._undecided.pop(event.job, None):
                self.latencies.append(time.monotonic() - since)
                self.verdicts[event.verdict] += 1
            if event.verdict == "start" and event.job in self._jobs:
                pods = (record for record in self._jobs[event.job] if record.key in event.placement)
                await self._send([("MODIFIED", replace(p, node=event.placement[p.key])) for p in pods])

    async def _settle(self) -> None:
        async with asyncio.timeout(120):
            while self._undecided:  # noqa: ASYNC110
                await asyncio.sleep(_TICK)

    async def _arrive(self) -> None:
        records = [replace(record, created=time.time()) for record in self._source.backlog(1)]
        job = records[0].key.partition("/")[2]
        self._jobs[job], self._undecided[job] = records, time.monotonic()
        self._arrivals.append((time.monotonic(), job))
        await self.add(records)

    def _replacements(self, count: int) -> Iterator[tuple[str, Record]]:
        for _ in range(count):
            index = self._random.randrange(len(self.pods))
            old = self.pods[index]
            name = f"{old.job.rpartition('/')[2]}-r{next(self._numbers)}"
            self.pods[index] = new = replace(old, name=name, created=time.time())
            yield from (("DELETED", old), ("ADDED", new))

    async def _send(self, events: list[tuple[str, Record]]) -> None:
        self.changes += len(events)
        await self.feed.send(written(events))
