"""Dagwire beside LangGraph, DBOS and Temporal, on the four workloads."""

import uvloop

from benchmarks.peers import rates_of
from benchmarks.report import best_of, report, report_times, times_as_fast
from benchmarks.server import measure_server
from benchmarks.setup import Setup
from benchmarks.workloads import TITLES, WORKLOADS

TARGETS = {
    "nothing": {"single": 2.5, "chain": 4, "fan": 20, "many": 10},
    "noop": {"single": 2.5, "chain": 25, "fan": 40, "many": 15},
}
"""The least multiple of the fastest peer's throughput, by node type."""


def compare(setup: Setup) -> bool:
    ours = {kind: uvloop.run(measure_server(setup.new_store(), kind)) for kind in TARGETS}
    theirs = {peer: rates_of(peer) for peer in setup.peers}
    report_times("system", {f"Dagwire, {TITLES[kind]}": ours[kind] for kind in ours} | theirs)
    fastest = best_of(theirs.values())
    rows = [[TITLES[kind], *times_as_fast(ours[kind], fastest, TARGETS[kind])] for kind in ours]
    return report(["times the fastest peer", *WORKLOADS], rows)
