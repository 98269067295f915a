"""Exports a span for each committed ending. None is held open: a run may outlive any server."""

import asyncio
import os
import secrets
import threading
from typing import Any

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags, get_current_span

from dagwire.execution.tracing import context_of
from dagwire.local import is_local
from dagwire_server.base.errors import StartupError
from dagwire_server.core.records import Ending
from dagwire_server.core.spans import span_id
from dagwire_server.core.state import RunState
from dagwire_server.graph.spec import TraceSpec

_QUEUED_SPANS = 32_768
"""The SDK's own default is less than one large fan-out."""
_FLUSH_SECONDS = 5
_SCOPE = InstrumentationScope("dagwire")
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


def _exporter() -> OTLPSpanExporter:
    """The environment's proxy must not get the headers, and so the key, of a local collector."""
    names = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"
    endpoint = next(filter(None, map(os.environ.get, names)), "")
    address = endpoint.rpartition("//")[2].partition("/")[0]
    options: Any = (("grpc.enable_http_proxy", int(not is_local(address))),)
    return OTLPSpanExporter(channel_options=options)


class Tracer:
    def __init__(self) -> None:
        """Raises StartupError."""
        named = Resource.create({SERVICE_NAME: "dagwire"})
        self._resource = named.merge(OTELResourceDetector().detect())
        queued = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _QUEUED_SPANS
        try:
            self._sampler = TracerProvider(resource=named, shutdown_on_exit=False).sampler
            self._processor = BatchSpanProcessor(_exporter(), queued)
        except Exception as error:  # The SDK has no one class for a bad setting.
            raise StartupError(f"the OTEL_ variables cannot be used: {error}") from None

    def begin(self, traceparent: str) -> TraceSpec:
        """A caller with no valid context starts a new trace."""
        context = context_of(traceparent)
        caller = get_current_span(context).get_span_context()
        trace_id = caller.trace_id if caller.is_valid else secrets.randbits(128)
        decision = self._sampler.should_sample(context, trace_id, "run").decision
        parent_id = f"{caller.span_id:016x}" if caller.is_valid else ""
        return TraceSpec(f"{trace_id:032x}", parent_id, decision is Decision.RECORD_AND_SAMPLE)

    def emit(
        self, namespace: str, state: RunState, trace: TraceSpec, endings: list[Ending]
    ) -> None:
        for ending in endings:
            if ending.start_time or ending.is_failure:
                self._processor.on_end(self._span(namespace, state, trace, ending))

    async def close(self) -> None:
        """A collector that is down must not hold up the exit for long."""
        flush = threading.Thread(target=self._processor.shutdown, daemon=True)
        flush.start()
        await asyncio.to_thread(flush.join, _FLUSH_SECONDS)

    def _span(
        self, namespace: str, state: RunState, trace: TraceSpec, ending: Ending
    ) -> ReadableSpan:
        attributes: dict[str, str | int] = {
            "dagwire.namespace": namespace,
            "dagwire.run.id": state.run_id,
            "dagwire.run.name": state.spec.graph.name,
            "dagwire.node.id": ending.node_id,
            "dagwire.node.type": ending.type,
            "dagwire.node.attempt": ending.attempt,
            "dagwire.worker.id": ending.worker_id,
            "dagwire.outcome": ending.outcome,
            # Not the message, which may quote a param or an output.
            "error.type": ending.error.reason if ending.error and ending.is_failure else "",
        }
        # A node that fails between attempts has no start, and must not take the last one's id.
        own_id = span_id(
            state.run_id, ending.node_id, ending.attempt, ending.start_time or -ending.end_time
        )
        parent: SpanContext | None
        if ending.node_id:
            name, parent = f"node {ending.type}", _context(trace, ending.span_above)
        else:
            name = f"run {state.spec.graph.name}".rstrip()
            parent = _context(trace, trace.parent_id, is_remote=True) if trace.parent_id else None
        return ReadableSpan(
            name,
            _context(trace, own_id),
            parent,
            self._resource,
            {key: value for key, value in attributes.items() if value},
            status=Status(StatusCode.ERROR if ending.is_failure else StatusCode.UNSET),
            start_time=min(ending.start_time or ending.end_time, ending.end_time) * 1000,
            end_time=ending.end_time * 1000,
            instrumentation_scope=_SCOPE,
        )


def _context(trace: TraceSpec, span: str, *, is_remote: bool = False) -> SpanContext:
    return SpanContext(int(trace.trace_id, 16), int(span, 16), is_remote, _SAMPLED)
