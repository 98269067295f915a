"""From a W3C traceparent to OpenTelemetry's own context."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.context import Context


def context_of(traceparent: str) -> Context:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator().extract({"traceparent": traceparent})


def make_current(traceparent: str) -> None:
    """For the rest of this task, if the program uses OpenTelemetry."""
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.context import attach

        attach(context_of(traceparent))
