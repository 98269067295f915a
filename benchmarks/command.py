"""`dagwire run` on one node, beside starting Python and importing gRPC."""

import asyncio
import json
import sys

from benchmarks.report import at_most, report
from benchmarks.server import DAGWIRE, ENVIRONMENT, execute, serving
from benchmarks.setup import Setup
from benchmarks.timing import alternate
from benchmarks.workloads import chain, graph_of

MOST_TIMES, ROUNDS = 5, 11


def compare(setup: Setup) -> bool:
    folder = setup.new_folder()
    (graph := folder / "graph.json").write_text(json.dumps(graph_of(chain(1), "noop")))
    private = {"XDG_DATA_HOME": str(folder)}
    run = DAGWIRE, "run", str(graph)
    with serving(setup.new_store()) as server:
        bare, embedded, remote = asyncio.run(
            alternate(
                lambda: execute(ENVIRONMENT | private, sys.executable, "-c", "import grpc"),
                lambda: execute(ENVIRONMENT | private, *run),
                lambda: execute(server.environment | private, *run),
                rounds=ROUNDS,
            )
        )
    rows = [
        [title, taken, bare, at_most(taken / bare, MOST_TIMES)]
        for title, taken in {"embedded": embedded, "on a server": remote}.items()
    ]
    return report(["`dagwire run`", "ms", "`import grpc`, ms", "ratio"], rows)
