"""Tracing, set up from the standard `OTEL_*` variables, and its context as message headers."""

import asyncio
import logging
import os
import sys
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import entry_points

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import (
    BatchSpanProcessor,
    ConsoleSpanExporter,
    SpanExporter,
    SpanExportResult,
)
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

log = logging.getLogger(__name__)
tracer = trace.get_tracer("berth")

_PROPAGATOR = TraceContextTextMapPropagator()
_LAST_FLUSH = 0.5  # seconds that a collector may add to a shutdown
_IMPLIED_BY = {
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "otlp",
    "OTEL_EXPORTER_OTLP_ENDPOINT": "otlp",
    "OTEL_EXPORTER_ZIPKIN_ENDPOINT": "zipkin_json",
}


def carrier() -> dict[str, str]:
    """The current span as W3C headers."""
    headers: dict[str, str] = {}
    _PROPAGATOR.inject(headers)
    return headers


def context_of(headers: Mapping[str, str] | None) -> Context:
    return _PROPAGATOR.extract(headers or {}, Context())


def trace_id() -> str:
    """Of the current span; empty outside one."""
    span = trace.get_current_span().get_span_context()
    return trace.format_trace_id(span.trace_id) if span.is_valid else ""


@asynccontextmanager
async def exporting(service: str, *, always_trace: bool = False) -> AsyncIterator[None]:
    """Exports spans while the block runs. A program that has set up tracing itself is left alone."""
    names = exporter_names(os.environ)
    if (names or always_trace) and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        trace.set_tracer_provider(_provider(service, names))
    try:
        yield
    finally:
        if names and isinstance(provider := trace.get_tracer_provider(), TracerProvider):
            flush = threading.Thread(target=provider.force_flush, daemon=True)
            flush.start()
            await asyncio.to_thread(flush.join, _LAST_FLUSH)


def exporter_names(environ: Mapping[str, str]) -> list[str]:
    """Without `OTEL_TRACES_EXPORTER`, an endpoint implies its exporter. Nothing is sent to a default."""
    implied = next((name for variable, name in _IMPLIED_BY.items() if environ.get(variable)), "")
    names = [name.strip().lower() for name in (environ.get("OTEL_TRACES_EXPORTER") or implied).split(",")]
    return [name for name in names if name not in ("", "none")]


def _provider(service: str, exporters: Sequence[str]) -> TracerProvider:
    resource = Resource.create({SERVICE_NAME: service}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    delay = None if "OTEL_BSP_SCHEDULE_DELAY" in os.environ else 1000
    for exporter in filter(None, map(span_exporter, exporters)):
        provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=delay))
    return provider


def span_exporter(name: str) -> SpanExporter | None:
    if name == "console":
        return ConsoleSpanExporter(out=sys.stderr)  # stdout is for answers
    if name == "otlp":
        variables = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
        protocol = next(filter(None, map(os.environ.get, variables)), "")
        name = "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        return _Quiet(entry.load()())
    log.warning("trace exporter %r is not installed; there are otlp (http), zipkin_json and console", name)
    return None


class _Quiet(SpanExporter):
    """Reports a collector's outage in one line, not in a traceback for each batch."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter
        self._failing = False

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        try:
            result = self._exporter.export(spans)
        except OSError as error:
            if not self._failing:
                log.warning("dropping spans until the collector answers: %s", error)
            result = SpanExportResult.FAILURE
        self._failing = result is SpanExportResult.FAILURE
        return result
