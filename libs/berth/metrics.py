"""Metrics through OpenTelemetry. They cost nothing until `exposition` sets up their export."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from opentelemetry import metrics

meter = metrics.get_meter("berth")

CLUSTER = "berth.cluster"
SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
Readings = Iterable[tuple[float, Mapping[str, str]]]


class Gauge:
    """Read at each scrape, in another thread. A series ends as soon as nobody reports it."""

    def __init__(self, name: str, description: str, unit: str = "") -> None:
        self._sources: dict[str, Callable[[], Readings]] = {}
        meter.create_observable_gauge(name, [self._observe], unit, description)

    @contextmanager
    def reading(self, cluster: str, source: Callable[[], Readings]) -> Iterator[None]:
        self._sources[cluster] = source
        try:
            yield
        finally:
            self._sources.pop(cluster, None)

    def _observe(self, _: metrics.CallbackOptions) -> Iterator[metrics.Observation]:
        for cluster, source in list(self._sources.items()):
            yield from (
                metrics.Observation(value, {CLUSTER: cluster, **labels}) for value, labels in source()
            )


def exposition() -> Callable[[], bytes]:
    """Starts collecting, once a process. The result gives the metrics in Prometheus's text format."""
    from opentelemetry.exporter.prometheus import PrometheusMetricReader
    from opentelemetry.sdk.metrics import MeterProvider
    from prometheus_client import generate_latest

    reader = PrometheusMetricReader(disable_target_info=True, scope_info_enabled=False)
    metrics.set_meter_provider(MeterProvider([reader], shutdown_on_exit=False))
    turn = threading.Lock()  # two collections at once would each get a part of both

    def scrape() -> bytes:
        with turn:
            return generate_latest()

    return scrape
