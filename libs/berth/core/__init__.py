"""Every decision berth makes, as pure functions: no IO, no clock, no asyncio."""
