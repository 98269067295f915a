"""Prints figures beside their targets, as Markdown that is ready for docs/performance.md."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from benchmarks.workloads import WORKLOADS, Rates


@dataclass(frozen=True)
class LimitGrant:
    figure: float
    target: float
    met: bool

    def __str__(self) -> str:
        missed = "" if self.met else ", MISSED"
        return f"{_cell(self.figure)} (target {round(self.target, 2):,g}{missed})"


def at_most(figure: float, target: float) -> LimitGrant:
    return LimitGrant(figure, target, figure <= target)


def at_least(figure: float, target: float) -> LimitGrant:
    return LimitGrant(figure, target, figure >= target)


def report(header: Sequence[str], rows: Sequence[Sequence[object]]) -> bool:
    """Prints a table, and says whether all the targets in it were met."""
    print()
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)
    return all(cell.met for cell in itertools.chain(*rows) if isinstance(cell, LimitGrant))


def report_times(title: str, systems: Mapping[str, Rates]) -> None:
    """A run's time where runs go one by one, and the throughput where they overlap."""
    columns = [
        f"{name}, {'nodes/s' if workload.in_flight > 1 else 'ms'}"
        for name, workload in WORKLOADS.items()
    ]
    rows = [
        [system, *map(_readable, rates, rates.values(), strict=True)]
        for system, rates in systems.items()
    ]
    report([title, *columns], rows)


def times_as_fast(ours: Rates, theirs: Rates, least: Mapping[str, float]) -> list[LimitGrant]:
    return [at_least(ours[name] / theirs[name], least[name]) for name in WORKLOADS]


def times_as_long(ours: Rates, theirs: Rates, most: float) -> list[LimitGrant]:
    return [at_most(theirs[name] / ours[name], most) for name in WORKLOADS]


def best_of(systems: Iterable[Rates]) -> Rates:
    by_workload = zip(*(rates.values() for rates in systems), strict=True)
    return dict(zip(WORKLOADS, map(max, by_workload), strict=True))


def _readable(name: str, rate: float) -> float:
    workload = WORKLOADS[name]
    return rate if workload.in_flight > 1 else 1000 * len(workload.shape) / rate


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
