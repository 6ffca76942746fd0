"""The stream of what a cluster's queues have used: one message a period, rewritten while it lasts."""

from contextlib import suppress

from berth.bus import codec, subjects
from berth.bus.connection import Bus
from berth.bus.errors import UnavailableError
from berth.bus.streams import Log, MissingStreamError
from berth.core.model.usage import Period


class UsageLog(Log):
    def __init__(self, bus: Bus, cluster: str) -> None:
        super().__init__(bus, subjects.usage_stream(cluster))
        self._cluster = cluster

    async def write(self, period: Period) -> None:
        data = await codec.deflate(codec.encode(period))
        if len(data) > self.part_size:
            raise UnavailableError(f"the use of {len(period.queues)} queues is too large for one message")
        subject = subjects.usage(self._cluster, period.start)
        try:
            await self.append(subject, data, codec.DEFLATED)
        except MissingStreamError:
            await self._create()
            await self.append(subject, data, codec.DEFLATED)

    async def periods(self, since: float) -> list[Period]:
        """Those that end after `since`. One that is rewritten meanwhile counts once."""
        found: dict[float, Period] = {}
        position = 0
        with suppress(MissingStreamError):
            while stored := await self.after(position, subjects.usage(self._cluster, None)):
                position = stored.seq
                if (period := self.read(stored, Period)) and period.end > since:
                    found[period.start] = period
        return list(found.values())

    async def _create(self) -> None:
        everything = subjects.usage(self._cluster, None)
        await self.ensure(
            subjects=[everything], max_msgs_per_subject=1, max_msgs=5000, max_age=35 * 86400 * 10**9
        )
