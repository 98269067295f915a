"""From a W3C traceparent to OpenTelemetry's own context."""

from dagwire.execution.tracing import context_of

__all__ = ["context_of"]
