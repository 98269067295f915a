"""Exports a span for each committed ending. None is held open: a run may outlive any server."""

import asyncio
import os
import secrets
import threading
from collections.abc import Iterator
from typing import Any

from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import (
    SpanContext,
    SpanKind,
    Status,
    StatusCode,
    TraceFlags,
    get_current_span,
)
lazy import requests
lazy from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc_exporter
lazy from opentelemetry.exporter.otlp.proto.http import trace_exporter as http_exporter

from dagwire.execution.tracing import context_of
from dagwire.local import is_local
from dagwire_server.base.errors import StartupError
from dagwire_server.core.records import Ending
from dagwire_server.core.spans import span_id
from dagwire_server.core.state import RunState
from dagwire_server.graph.spec import TraceSpec
from dagwire_server.telemetry.gen_ai import Operation, operations_of

_QUEUED_SPANS = 32_768
"""The SDK's own default is less than one large fan-out."""
_FLUSH_SECONDS = 5
_SCOPE = InstrumentationScope("dagwire")
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


def _exporter(protocol: str, endpoint: str) -> SpanExporter:
    """The environment's proxy must not get the headers, and so the key, of a local collector."""
    may_use_proxy = not is_local(endpoint.rpartition("//")[2].partition("/")[0])
    if protocol == "http/protobuf":
        session = requests.Session()
        session.trust_env = may_use_proxy
        return http_exporter.OTLPSpanExporter(session=session)
    options: Any = (("grpc.enable_http_proxy", int(may_use_proxy)),)
    return grpc_exporter.OTLPSpanExporter(channel_options=options)


class Tracer:
    def __init__(self, protocol: str, endpoint: str) -> None:
        """Raises StartupError, or ModuleNotFoundError."""
        named = Resource.create({SERVICE_NAME: "dagwire"})
        self._resource = named.merge(OTELResourceDetector().detect())
        queued = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _QUEUED_SPANS
        try:
            self._sampler = TracerProvider(resource=named, shutdown_on_exit=False).sampler
            self._processor = BatchSpanProcessor(_exporter(protocol, endpoint), queued)
        except ModuleNotFoundError:
            raise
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
                for span in self._spans(namespace, state, trace, ending):
                    self._processor.on_end(span)

    async def close(self) -> None:
        """A collector that is down must not hold up the exit for long."""
        flush = threading.Thread(target=self._processor.shutdown, daemon=True)
        flush.start()
        await asyncio.to_thread(flush.join, _FLUSH_SECONDS)

    def _spans(
        self, namespace: str, state: RunState, trace: TraceSpec, ending: Ending
    ) -> Iterator[ReadableSpan]:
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
        operations = operations_of(state, ending) or [Operation(name, SpanKind.INTERNAL, {})]
        for operation in operations:
            # The innermost has the id that the node's children and its handler know.
            is_innermost = operation is operations[-1]
            context = _context(trace, own_id if is_innermost else span_id(own_id, "", 0, 0))
            yield ReadableSpan(
                operation.name,
                context,
                parent,
                self._resource,
                {key: value for key, value in (attributes | operation.attributes).items() if value},
                kind=operation.kind,
                status=Status(StatusCode.ERROR if ending.is_failure else StatusCode.UNSET),
                start_time=min(ending.start_time or ending.end_time, ending.end_time) * 1000,
                end_time=ending.end_time * 1000,
                instrumentation_scope=_SCOPE,
            )
            parent = context


def _context(trace: TraceSpec, span: str, *, is_remote: bool = False) -> SpanContext:
    return SpanContext(int(trace.trace_id, 16), int(span, 16), is_remote, _SAMPLED)
