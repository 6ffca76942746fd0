"""Whether a span gets to the collector that this process's variables name."""

import logging
import os
from collections.abc import Iterator
from concurrent.futures import Future
from threading import Thread

from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from berth import telemetry
from berth_cli.doctor import Finding


def examine(patience: float) -> Iterator[Finding]:
    logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)  # it would report each retry
    if not (names := telemetry.exporter_names(os.environ)):
        remedy = "To check a collector, set OTEL_EXPORTER_OTLP_ENDPOINT here as it is for the services."
        yield Finding("traces", "skipped", "No exporter is set.", remedy)
    for name in names:
        if (exporter := telemetry.span_exporter(name)) is None:
            remedy = "Install it, or correct OTEL_TRACES_EXPORTER and OTEL_EXPORTER_OTLP_PROTOCOL."
            yield Finding("traces", "failed", f"The exporter {name} is not installed.", remedy)
        elif _delivers(exporter, patience):
            yield Finding("traces", "ok", f"The collector took a span through {name}.")
        else:
            remedy = "Check that it runs, and the endpoint: OTLP over HTTP is usually on port 4318."
            yield Finding("traces", "failed", f"The collector did not take a span through {name}.", remedy)


def _delivers(exporter: SpanExporter, patience: float) -> bool:
    provider = TracerProvider(resource=Resource.create({SERVICE_NAME: "berth-cli"}), sampler=ALWAYS_ON)
    span = provider.get_tracer("berth").start_span("doctor")
    span.end()
    assert isinstance(span, ReadableSpan)
    result = Future[SpanExportResult]()
    Thread(target=lambda: result.set_result(exporter.export([span])), daemon=True).start()
    try:
        return result.result(patience) is SpanExportResult.SUCCESS
    except TimeoutError:
        return False
