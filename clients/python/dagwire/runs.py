"""Reads of a run that take more than one call."""

from collections.abc import Iterable
from contextlib import aclosing

from dagwire import decoding
from dagwire.connection import Connection
from dagwire.results import Node, Run, RunDetails
from dagwire.v1 import engine_pb2 as pb
from dagwire.values import value_of
from dagwire.watch import event_batches


async def details(
    connection: Connection,
    run_id: str,
    *,
    nodes: bool = False,
    graph: bool = False,
    outputs: bool = True,
) -> RunDetails:
    states: Iterable[pb.NodeState] = ()
    if nodes:
        every_page = await pages(connection, run_id, graph=graph)
        first, states = every_page[0], (state for page in every_page for state in page.nodes)
    else:
        request = pb.GetRunRequest(run_id=run_id, include_graph=graph, page_size=1)
        first = await connection.call((await connection.engine()).GetRun, request)
    return decoding.run_details(
        first,
        output=await value_of(connection, run_id, first) if outputs else None,
        graph=await value_of(connection, run_id, first, "graph"),
        nodes=await nodes_of(connection, run_id, states, outputs=outputs),
    )


async def pages(
    connection: Connection, run_id: str, *, graph: bool = False
) -> list[pb.GetRunResponse]:
    request = pb.GetRunRequest(run_id=run_id, include_graph=graph)
    return [page async for page in connection.pages((await connection.engine()).GetRun, request)]


async def nodes_of(
    connection: Connection, run_id: str, states: Iterable[pb.NodeState], *, outputs: bool = True
) -> dict[str, Node]:
    return {
        state.id: decoding.node(
            state, await value_of(connection, run_id, state) if outputs else None
        )
        for state in states
    }


async def wait_while_running(connection: Connection, run_id: str) -> Run:
    """The run once it is no longer running.

    Events only say when to look again: after a resume or a retry, an earlier one is out of date.
    """
    while (run := await details(connection, run_id)).status == "running":
        request = pb.WatchEventsRequest(
            run_id=run_id, after_sequence=run.last_sequence, kinds=["workflow_paused"]
        )
        async with aclosing(event_batches(connection, request)) as pauses:
            await anext(pauses, None)
    return decoding.without_details(run)
