"""The gauges of the leading arbiter. While its decisions are not current they are absent, not zero."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from berth.core.model.decisions import Hold
from berth.core.model.quantities import CPU, PODS, Resources
from berth.core.queues.usage import Sample
from berth.metrics import Gauge, Readings


class Picture(NamedTuple):
    queues: Mapping[str, Sample]
    holds: Sequence[Hold]


_Read = Callable[[Picture], Readings]


def _amounts(of: Callable[[Sample], Resources]) -> _Read:
    """In cores, bytes and devices. A resource that the queue deserves or uses has a series, even at zero."""
    return lambda picture: (
        (of(queue).get(resource, 0) / (1000 if resource == CPU else 1), {"queue": name, "resource": resource})
        for name, queue in picture.queues.items()
        for resource in {*queue.status.deserved, *queue.used, *of(queue)} - {PODS}
    )


def _each(of: Callable[[Sample], float]) -> _Read:
    return lambda picture: ((of(queue), {"queue": name}) for name, queue in picture.queues.items())


def _longest_wait(queue: Sample) -> float:
    return 0 if queue.waiting_since is None else max(0, time.time() - queue.waiting_since)


def _holds(picture: Picture) -> Readings:
    counts = Counter(hold.decision.verdict for hold in picture.holds)
    return (counts["start"], {"verdict": "start"}), (counts["claim"], {"verdict": "claim"})


_GAUGES: dict[Gauge, _Read] = {
    Gauge("berth.arbiter.deciding", "1 while this arbiter leads and its decisions are current."): (
        lambda _: [(1, {})]
    ),
    Gauge("berth.holds", "Starts and claims for which room is held."): _holds,
    Gauge("berth.queue.used", "Requests of its bound pods."): _amounts(lambda q: q.used),
    Gauge("berth.queue.deserved", "What it deserves."): _amounts(lambda q: q.status.deserved),
    Gauge("berth.queue.share", "Its part of the pool."): _amounts(lambda q: q.status.share),
    Gauge("berth.queue.owed", "Its share with fairness off."): _amounts(lambda q: q.status.owed),
    Gauge("berth.queue.waiting_jobs", "Jobs with pods to start."): _each(lambda q: len(q.status.waiting)),
    Gauge("berth.queue.longest_wait", "The age of its oldest waiting job.", "s"): _each(_longest_wait),
    Gauge("berth.queue.waiting_while_owed", "1 while a waiting job fits within what it is owed."): _each(
        lambda q: q.each_second.waited
    ),
    Gauge("berth.queue.invalid", "1 while nothing in it can start."): _each(
        lambda q: int(bool(q.status.fault))
    ),
}


@contextmanager
def showing(cluster: str, picture: Callable[[], Picture | None]) -> Iterator[None]:
    def readings(read: _Read) -> Readings:
        return read(current) if (current := picture()) else ()

    with ExitStack() as stack:
        for gauge, read in _GAUGES.items():
            stack.enter_context(gauge.reading(cluster, partial(readings, read)))
        yield
