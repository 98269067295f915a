"""Joins a run to the trace of the code that starts it."""

import sys
from collections.abc import Iterable


def trace_headers() -> Iterable[tuple[str, str]]:
    """The W3C context of the active span. A program without OpenTelemetry has none."""
    if "opentelemetry.trace" not in sys.modules:
        return ()
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers)
    return headers.items()
