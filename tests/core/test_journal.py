"""What the log says, and where it may be cut."""

import pytest

from dagwire.execution.reports import AttemptEnded
from dagwire.v1.events_pb2 import EventBatch
from dagwire_server.base.values import encode
from dagwire_server.core import commands, wire
from dagwire_server.core.edges import NOT_TAKEN, TAKEN
from dagwire_server.core.transitions import COMPLETED, RUNNING
from tests.core.driver import Driver, sub_graph, value, work


def test_a_commit_never_has_only_some_of_a_sub_graphs_children(monkeypatch):
    children = [value(f"n{number}") for number in range(150)]
    run = Driver.of(work("a"), work("b"), sub_graph("g", *children, depends_on="a"))
    monkeypatch.setattr("dagwire_server.core.batches.BATCH_BYTES", 1000)
    run.machine.handle(AttemptEnded("a", 1, b"1", b""), run.now)
    run.machine.handle(commands.Advance(), run.now)
    run.machine.handle(AttemptEnded("b", 1, encode("x" * 2_000_000), b""), run.now)
    for batch in run.machine.take_first():
        run.log += EventBatch.FromString(batch.events).events
    assert sum(len(event.graph_extended.nodes) for event in run.log) in (0, 150)


def test_an_implied_edge_that_brings_no_output_is_not_taken():
    run = Driver.of(
        value("a", **{"if": False}),
        value("b"),
        value("merge", {"value": "${{ nodes.a.output ?? nodes.b.output }}"}),
        value("report", {"value": "${{ nodes.a.status }}"}),
    )
    states = {e.node_id: [*e.edge_states] for e in run.log if e.HasField("node_started")}
    assert (states["merge"], states["report"]) == ([NOT_TAKEN, TAKEN], [TAKEN])


@pytest.mark.parametrize("size", [1, 127, 128, 16_383, 16_384, 3_000_000])
def test_events_that_are_written_directly_are_what_protobuf_writes(size):
    node_id, time, text = "é" * min(size, 200), size * 10**9, "1" * size
    common = {"run_id": "run", "sequence": size, "time_unix_micros": time, "node_id": node_id}
    started = {"node_started": {"idempotent": True, "worker_id": "w"}, "node_status": RUNNING}
    result = {"output_json": text, "metadata_json": "{}"}
    events = [
        {**common, **started, "attempt": size, "edge_states": [TAKEN, 0, NOT_TAKEN]},
        {**common, "attempt": size, "node_completed": result, "node_status": COMPLETED},
    ]
    fields = [
        wire.with_edge_states(wire.start_of(size, True, "w"), bytes([TAKEN, 0, NOT_TAKEN])),
        wire.completion_of(size, text.encode(), b"{}"),
    ]
    written = b"".join(wire.NodeEvents("run").framed(size, time, node_id, each) for each in fields)
    assert written == EventBatch(events=events).SerializeToString()
