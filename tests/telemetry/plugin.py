"""Handlers that say which OpenTelemetry context they run in."""

from opentelemetry import propagate

import dagwire


def _current():
    propagate.inject(headers := {})
    return headers.get("traceparent")


@dagwire.node("traced")
async def traced(ctx):
    return _current()


@dagwire.node("traced_thread")
def traced_thread(ctx):
    return _current()
