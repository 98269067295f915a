"""The telemetry of a process, which all of its namespaces share."""

import os
import re
from collections import defaultdict

from dagwire_server.base.errors import StartupError
from dagwire_server.telemetry.counters import OVERFLOW, Counters
from dagwire_server.telemetry.observer import Observer

_MOST_NAMESPACES = 64


class Telemetry:
    def __init__(self, *, serves_metrics: bool) -> None:
        """Raises StartupError."""
        self._observers: dict[str, dict[str, Observer]] = {}
        """By label, and then by namespace."""
        self._tallies: defaultdict[str, Counters] = defaultdict(Counters)
        self._tracer = self._collector = None
        if _wants_traces():
            try:
                from dagwire_server.telemetry.tracing import Tracer

                self._tracer = Tracer(_protocol(), _otlp_setting("ENDPOINT"))
            except ModuleNotFoundError as error:
                raise StartupError(
                    f"an OTLP endpoint is set, but {error.name} is missing:"
                    ' pip install "dagwire[otel]", or set OTEL_TRACES_EXPORTER=none'
                ) from None
        if serves_metrics:
            from dagwire_server.telemetry.metrics import EngineCollector

            self._collector = EngineCollector(self._tallies, self._observers)

    def observer(self, namespace: str) -> Observer:
        has_label = namespace in self._observers or len(self._observers) < _MOST_NAMESPACES
        label = namespace if has_label else OVERFLOW
        observer = Observer(namespace, self._tallies[label], self._tracer)
        self._observers.setdefault(label, {})[namespace] = observer
        return observer

    async def close(self) -> None:
        if self._collector:
            self._collector.close()
        if self._tracer:
            await self._tracer.close()


def _wants_traces() -> bool:
    return bool(
        _otlp_setting("ENDPOINT")
        and os.environ.get("OTEL_SDK_DISABLED", "").lower() != "true"
        and os.environ.get("OTEL_TRACES_EXPORTER", "").lower() != "none"
    )


def _protocol() -> str:
    """Raises StartupError."""
    # Collectors serve HTTP on port 4318, and gRPC has no paths.
    is_http = re.search(r":4318(/|$)|/v1/traces/?$", _otlp_setting("ENDPOINT"))
    protocol = _otlp_setting("PROTOCOL") or ("http/protobuf" if is_http else "grpc")
    if protocol not in ("grpc", "http/protobuf"):
        raise StartupError(
            f"traces are sent by OTLP as grpc or http/protobuf, not {protocol}:"
            " set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to one, or OTEL_TRACES_EXPORTER=none"
        )
    return protocol


def _otlp_setting(name: str) -> str:
    general = os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or general
