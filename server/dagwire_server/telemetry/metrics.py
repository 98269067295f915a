"""Turns counters and gauges into Prometheus' metrics, at the time of a scrape."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import REGISTRY, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from dagwire_server.telemetry.counters import Counters, Histogram
from dagwire_server.telemetry.observer import Gauges, Observer

# name: (help, and the labels that follow `namespace`)
_COUNTERS = {
    "runs_started": ("Runs accepted.",),
    "runs": ("Runs that ended.", "outcome"),
    "nodes": ("Nodes that settled.", "type", "outcome"),
    "node_retries": ("Failed attempts that another was to follow.", "type"),
    "node_errors": ("Failures of nodes, retried or not.", "type", "reason"),
}
_GAUGES = {
    "nodes_running": ("Attempts under way, in the server or on workers.", "type"),
    "nodes_queued": ("Nodes that are ready and have not started.", "type", "waiting_for"),
    "slots": ("How many attempts the server itself may run at once.",),
    "workers": ("Workers connected to this replica.",),
    "worker_capacity": ("How many attempts they may run at once.",),
    "type_capacity": ("The capacity of those that serve a type.", "type"),
    "resident_runs": ("Runs in memory.",),
    "watchers": ("Open event streams.",),
    "watcher_lag_seconds": ("How long the slowest watcher has been behind.",),
}
_HISTOGRAMS = {
    "run_duration_seconds": ("From a run's start, or its retry, to its end.",),
    "node_duration_seconds": ("From an attempt's start to its end.", "type"),
    "commit_duration_seconds": ("How long the store took over a group of events.",),
}

type _Labels = tuple[str, ...]
type _Number = tuple[str, _Labels, float]


class EngineCollector(Collector):
    """It is scraped on the event loop, so no number changes while it reads."""

    def __init__(
        self, tallies: Mapping[str, Counters], observers: Mapping[str, Mapping[str, Observer]]
    ) -> None:
        """Both are by the namespaces' label, which several may share."""
        self._tallies = tallies
        self._observers = observers
        REGISTRY.register(self)

    def close(self) -> None:
        REGISTRY.unregister(self)

    def collect(self) -> Iterator[Metric]:
        numbers: defaultdict[str, dict[_Labels, float]] = defaultdict(dict)
        histograms: defaultdict[str, dict[_Labels, Histogram]] = defaultdict(dict)
        for namespace, counters in self._tallies.items():
            readings = [each.read_gauges() for each in self._observers[namespace].values()]
            for name, labels, value in (*_gauges(readings, counters), *_counters(counters)):
                series = namespace, *labels
                numbers[name][series] = numbers[name].get(series, 0) + value
            histograms["run_duration_seconds"][namespace,] = counters.runs.durations
            histograms["commit_duration_seconds"][namespace,] = counters.commits
            for node_type, endings in counters.nodes.items():
                histograms["node_duration_seconds"][namespace, node_type] = endings.durations

        for table, kind in ((_COUNTERS, CounterMetricFamily), (_GAUGES, GaugeMetricFamily)):
            for name, (text, *names) in table.items():
                family = kind(f"dagwire_{name}", text, labels=["namespace", *names])
                for labels, value in numbers[name].items():
                    family.add_metric(labels, value)
                yield family
        for name, (text, *names) in _HISTOGRAMS.items():
            spread = HistogramMetricFamily(f"dagwire_{name}", text, labels=["namespace", *names])
            for labels, histogram in histograms[name].items():
                bounds = [*map(str, histogram.bounds), "+Inf"]
                buckets = [*zip(bounds, accumulate(histogram.counts), strict=True)]
                spread.add_metric(labels, buckets, histogram.total)
            yield spread


def _counters(counters: Counters) -> Iterator[_Number]:
    yield "runs_started", (), counters.runs_started
    for outcome, count in counters.runs.outcomes.items():
        yield "runs", (outcome,), count
    for node_type, endings in counters.nodes.items():
        yield "node_retries", (node_type,), endings.retries
        for outcome, count in endings.outcomes.items():
            yield "nodes", (node_type, outcome), count
        for reason, count in endings.errors.items():
            yield "node_errors", (node_type, reason), count


def _gauges(readings: list[Gauges], counters: Counters) -> Iterator[_Number]:
    yield "watcher_lag_seconds", (), max(gauges.watcher_lag for gauges in readings)
    for gauges in readings:
        for name in ("slots", "workers", "worker_capacity", "resident_runs", "watchers"):
            yield name, (), getattr(gauges, name)
        for node_type, count in gauges.running.items():
            yield "nodes_running", (counters.label(node_type),), count
        for node_type, count in gauges.capacity_by_type.items():
            yield "type_capacity", (counters.label(node_type),), count
        for (node_type, need), count in gauges.queued.items():
            yield "nodes_queued", (node_type and counters.label(node_type), need), count
    for node_type in counters.nodes:
        yield "nodes_running", (node_type,), 0
