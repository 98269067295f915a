"""What the log says, and where it may be cut."""

from dagwire.execution.reports import AttemptEnded
from dagwire.v1.events_pb2 import EventBatch
from dagwire_server.base.values import encode
from dagwire_server.core import commands
from dagwire_server.core.edges import NOT_TAKEN, TAKEN
from tests.core.driver import Driver, sub_graph, value, work


def test_a_commit_never_has_only_some_of_a_sub_graphs_children(monkeypatch):
    children = [value(f"n{number}") for number in range(150)]
    run = Driver.of(work("a"), work("b"), sub_graph("g", *children, depends_on="a"))
    monkeypatch.setattr("dagwire_server.core.journal.BATCH_BYTES", 1000)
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
