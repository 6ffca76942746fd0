"""A service's log, on standard error: lines for people, or JSON that carries the trace."""

import json
import logging
import os
from datetime import UTC, datetime

from opentelemetry import trace

from berth.bus.errors import BadRequestError


def start_logging(service: str) -> None:
    form, handler = os.environ.get("BERTH_LOG_FORMAT") or "text", logging.StreamHandler()
    if form == "json":
        handler.setFormatter(_Json(service))
    elif form != "text":
        raise BadRequestError(f"BERTH_LOG_FORMAT: {form!r} is not one of text, json")
    line = f"%(asctime)s %(levelname)s {service}: %(message)s"
    logging.basicConfig(level=logging.INFO, format=line, handlers=[handler])
    logging.captureWarnings(True)


class _Json(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": self._service,
            "message": record.getMessage(),
        }
        if (span := trace.get_current_span().get_span_context()).is_valid:
            entry["trace_id"] = trace.format_trace_id(span.trace_id)
            entry["span_id"] = trace.format_span_id(span.span_id)
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)
