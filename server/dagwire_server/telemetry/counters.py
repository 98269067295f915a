"""What one namespace has done so far, in plain numbers that are cheap to add to."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable

from dagwire_server.core.records import Ending

OVERFLOW = "(other)"
"""The label of everything that has no label of its own."""
_MOST_TYPES = 128
# A handler may give any reason, so only the engine's own are labels.
_REASONS = frozenset(
    {
        "BUDGET_EXCEEDED",
        "EXPRESSION_ERROR",
        "FAILED",
        "INTERNAL",
        "INTERRUPTED",
        "INVALID_GRAPH",
        "INVALID_OUTPUT",
        "INVALID_PARAMS",
        "LIMIT_EXCEEDED",
        "MAX_ITERATIONS",
        "NOT_ALLOWED",
        "NOT_STARTED",
        "REJECTED",
        "TIMEOUT",
    }
)
_WORK_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300, 1800, 7200, 86_400)
_COMMIT_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Histogram:
    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds = tuple(map(float, bounds))
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def add(self, seconds: float) -> None:
        if seconds > 0:
            self.counts[bisect_left(self.bounds, seconds)] += 1
            self.total += seconds
        else:  # A pure node takes no time, and replicas' clocks differ.
            self.counts[0] += 1


class Endings:
    """Those of one type's nodes, or of runs."""

    def __init__(self) -> None:
        self.outcomes = defaultdict(int, completed=0, failed=0, cancelled=0)
        self.errors: defaultdict[str, int] = defaultdict(int)
        self.retries = 0
        self.durations = Histogram(_WORK_SECONDS)


class Counters:
    def __init__(self) -> None:
        self.runs_started = 0
        self.runs = Endings()
        self.nodes: dict[str, Endings] = {}
        self.commits = Histogram(_COMMIT_SECONDS)

    def label(self, node_type: str) -> str:
        """The first types to ask get their own names."""
        if node_type not in self.nodes and len(self.nodes) >= _MOST_TYPES:
            node_type = OVERFLOW
        if node_type not in self.nodes:
            self.nodes[node_type] = Endings()
        return node_type

    def count(self, endings: Iterable[Ending]) -> None:
        nodes = self.nodes
        for ending in endings:
            if ending.node_id:
                counts = nodes.get(ending.type) or nodes[self.label(ending.type)]
            else:
                counts = self.runs
            if ending.outcome == "retried":
                counts.retries += 1
            else:
                counts.outcomes[ending.outcome] += 1
            if ending.start_time:
                counts.durations.add((ending.end_time - ending.start_time) / 1e6)
            if ending.error and ending.is_failure:
                reason = ending.error.reason
                counts.errors[reason if reason in _REASONS else OVERFLOW] += 1
