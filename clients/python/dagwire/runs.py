"""Calls that read a run and its nodes."""

import warnings
from collections.abc import Iterable
from contextlib import aclosing
from typing import Any

from msgspec import structs

from dagwire import decoding
from dagwire.connection import Connection
from dagwire.errors import ConflictError, MaskedGraphWarning
from dagwire.results import Node, NodeDetails, Run, RunDetails
from dagwire.to_json import encode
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
    edges: bool = False,
) -> RunDetails:
    if nodes or edges:
        all_pages = await pages(connection, run_id, graph=graph, edges=edges)
    else:
        request = pb.GetRunRequest(run_id=run_id, include_graph=graph, page_size=1)
        all_pages = [await connection.call((await connection.engine()).GetRun, request)]
    first = all_pages[0]
    states = (state for page in all_pages for state in page.nodes) if nodes else ()
    run = decoding.run_details(
        first,
        output=await value_of(connection, run_id, first) if outputs else None,
        graph=await value_of(connection, run_id, first, "graph"),
        nodes=await nodes_of(connection, run_id, states, outputs=outputs),
    )
    if edges:
        listed = [decoding.edge(edge) for page in all_pages for edge in page.edges]
        run = structs.replace(run, edges=listed)
    if graph and await _is_graph_masked(connection, run):
        message = f'the graph of run {run_id} has "***" in place of a secret'
        warnings.warn(message, MaskedGraphWarning, stacklevel=1)
        run = structs.replace(run, graph_masked=True)
    return run


async def _is_graph_masked(connection: Connection, run: RunDetails) -> bool:
    """Only the log can tell a mask from asterisks that the graph's author wrote."""
    if run.graph is None or b"***" not in encode(run.graph):
        return False
    request = pb.WatchEventsRequest(run_id=run.id)
    # Only an open run's graph grows after its first event.
    last = run.last_sequence if run.graph.get("open") else 1
    engine = await connection.engine()
    async with aclosing(connection.stream(engine.WatchEvents, request)) as responses:
        async for response in responses:
            for event in response.events:
                extension_masked = event.graph_extended.masked and not event.node_id
                if event.workflow_started.masked or extension_masked:
                    return True
                if event.sequence >= last:
                    return False
                request.after_sequence = event.sequence
    return False


async def node(connection: Connection, run_id: str, node_id: str) -> NodeDetails:
    """Give one node with its params, its item, and each attempt's output, error and traceback."""
    request = pb.GetNodeRequest(run_id=run_id, node_id=node_id)
    engine = await connection.engine()
    all_pages = [page async for page in connection.pages(engine.GetNode, request)]
    first = all_pages[0]
    return NodeDetails(
        node=decoding.node(first.node, await value_of(connection, run_id, first.node)),
        params=await value_of(connection, run_id, first, "params"),
        params_problem=first.params_problem or None,
        item=await value_of(connection, run_id, first, "item"),
        has_item=bool(first.item_json) or first.HasField("stored_item"),
        attempts=[
            decoding.attempt(attempt, await value_of(connection, run_id, attempt))
            for page in all_pages
            for attempt in page.attempts
        ],
    )


async def params(connection: Connection, run_id: str, node_id: str) -> Any:
    """Give the params that a node really got: with templates filled in, and "***" for secrets.

    Raises ConflictError if it got none, as when it has not started.
    """
    request = pb.GetNodeRequest(run_id=run_id, node_id=node_id)
    response = await connection.call((await connection.engine()).GetNode, request)
    if response.params_problem:
        raise ConflictError(response.params_problem, "NO_PARAMS")
    return await value_of(connection, run_id, response, "params")


async def pages(
    connection: Connection, run_id: str, *, graph: bool = False, edges: bool = False
) -> list[pb.GetRunResponse]:
    request = pb.GetRunRequest(run_id=run_id, include_graph=graph, include_edges=edges)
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
    """Give the run once it is no longer running.

    Events only say when to look again: after a resume or a retry, an earlier one is out of date.
    """
    while (run := await details(connection, run_id)).status == "running":
        request = pb.WatchEventsRequest(
            run_id=run_id, after_sequence=run.last_sequence, kinds=["workflow_paused"]
        )
        async with aclosing(event_batches(connection, request)) as pauses:
            await anext(pauses, None)
    return decoding.without_details(run)
