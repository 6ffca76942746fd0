"""The few patterns of concurrency that the services share."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, NoReturn

from berth.bus.errors import BerthError, UnavailableError

log = logging.getLogger(__name__)

_STARTING = 5.0


async def race(*jobs: Coroutine[Any, Any, object]) -> None:
    """Runs the jobs until one returns or raises, and then ends the others."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel(tasks)
        failures = {task: task.exception() for task in tasks if not task.cancelled()}
    if failure := next(filter(None, map(failures.get, done)), None):
        raise failure


async def cancel(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Returns once the tasks have ended. It insists, because nats-py can swallow a cancellation."""
    while tasks := [task for task in tasks if not task.done()]:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=2)


async def wait_for(event: asyncio.Event, seconds: float | None) -> bool:
    """Whether the event was set before the time was up. It is cleared again."""
    try:
        async with asyncio.timeout(seconds):
            await event.wait()
    except TimeoutError:
        return False
    event.clear()
    return True


class Complaints:
    """Logs a failure once, however often it repeats. While services start, their absence is no news."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._recent: deque[str] = deque(maxlen=8)  # several servers fail in turn
        self._started = time.monotonic() + _STARTING

    def add(self, problem: Exception | str) -> None:
        if isinstance(problem, UnavailableError) and time.monotonic() < self._started:
            return
        text = str(problem) or type(problem).__name__
        if text not in self._recent:
            surprise = None if isinstance(problem, BerthError | str) else problem
            log.warning("%s: %s", self._what, text, exc_info=surprise)
            self._recent.append(text)

    def clear(self) -> None:
        if self._recent:
            log.info("%s: recovered", self._what)
        self._recent.clear()


async def persist(what: str, job: Callable[[], Awaitable[object]], pause: float = 0.25) -> NoReturn:
    """Runs a job again and again, whatever it raises."""
    complaints = Complaints(what)
    while True:
        try:
            await job()
            complaints.clear()
        except Exception as error:
            complaints.add(error)
        await asyncio.sleep(pause)
