"""What an engine tells its telemetry, and what it is asked when metrics are scraped."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from dagwire_server.core.records import Ending
from dagwire_server.core.state import RunState
from dagwire_server.graph.spec import TraceSpec
from dagwire_server.telemetry.counters import Counters

if TYPE_CHECKING:
    from dagwire_server.telemetry.tracing import Tracer


@dataclass(kw_only=True)
class Gauges:
    """One engine at one moment. Nothing in it is in another replica's too."""

    resident_runs: int = 0
    slots: int = 0
    workers: int = 0
    worker_capacity: int = 0
    watchers: int = 0
    watcher_lag: float = 0
    running: Counter[str] = field(default_factory=Counter)
    capacity_by_type: Counter[str] = field(default_factory=Counter)
    queued: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By the workers' type, or "" for the server's own, and by what they wait for."""


class Observer:
    def __init__(self, namespace: str, counters: Counters, tracer: Tracer | None) -> None:
        self.counters = counters
        self.read_gauges: Callable[[], Gauges] = Gauges
        self._namespace = namespace
        self._tracer = tracer

    def measure_with(self, read_gauges: Callable[[], Gauges]) -> None:
        """An engine calls this once it has put its parts together."""
        self.read_gauges = read_gauges

    def begin_trace(self, traceparent: str) -> TraceSpec | None:
        return self._tracer.begin(traceparent) if self._tracer else None

    def note_endings(self, state: RunState, endings: list[Ending]) -> None:
        """They have been committed."""
        self.counters.count(endings)
        if self._tracer and (trace := state.spec.trace) and trace.sampled:
            self._tracer.emit(self._namespace, state, trace, endings)
