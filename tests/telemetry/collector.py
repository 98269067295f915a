"""An OTLP receiver on loopback."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc


class Span(NamedTuple):
    name: str
    trace_id: str
    id: str
    parent_id: str
    attributes: dict
    start: int
    end: int
    is_error: bool
    service: str
    is_client: bool

    @property
    def traceparent(self):
        return f"00-{self.trace_id}-{self.id}-01"


class Collector:
    def __init__(self):
        self.spans = []
        self.received = b""
        self._arrived = threading.Condition()
        self._server = grpc.server(ThreadPoolExecutor(2), options=[("grpc.so_reuseport", 0)])
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, self._server)
        port = self._server.add_insecure_port("127.0.0.1:0")
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_BSP_SCHEDULE_DELAY": "10",
        }
        self._server.start()

    def Export(self, request, context):
        with self._arrived:
            self.received += request.SerializeToString()
            for group in request.resource_spans:
                service = _as_dict(group.resource.attributes)["service.name"]
                spans = (span for scope in group.scope_spans for span in scope.spans)
                self.spans += [_read(span, service) for span in spans]
            self._arrived.notify_all()
        return trace_service_pb2.ExportTraceServiceResponse()

    def of(self, run_id):
        return [span for span in self.spans if span.attributes["dagwire.run.id"] == run_id]

    def trace(self, run_id, rounds=1):
        """Once the run's own span has come, which is its last: all, by node and attempt."""

        def has_ended():
            return sum(span.name.startswith("run") for span in self.of(run_id)) >= rounds

        with self._arrived:
            assert self._arrived.wait_for(has_ended, timeout=50)
        spans = self.of(run_id)
        assert len({span.id for span in spans}) == len(spans)
        assert len({span.trace_id for span in spans}) == 1
        return {_key(span.attributes): span for span in spans}

    def stop(self):
        self._server.stop(None)


def _key(attributes):
    if "dagwire.node.id" not in attributes:
        return "run"
    return f"{attributes['dagwire.node.id']}#{attributes.get('dagwire.node.attempt', 0)}"


def _as_dict(pairs):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}


def _read(span, service):
    ids = (each.hex() for each in (span.trace_id, span.span_id, span.parent_span_id))
    times = span.start_time_unix_nano, span.end_time_unix_nano
    is_error = span.status.code == span.status.STATUS_CODE_ERROR
    is_client = span.kind == span.SPAN_KIND_CLIENT
    return Span(span.name, *ids, _as_dict(span.attributes), *times, is_error, service, is_client)
