"""Reads of a run that take more than one call."""

from contextlib import aclosing

from dagwire import decoding
from dagwire.connection import Connection
from dagwire.results import Run, RunDetails
from dagwire.v1 import engine_pb2 as pb
from dagwire.values import value_of
from dagwire.watching import event_batches


async def details(
    connection: Connection, run_id: str, *, nodes: bool = False, graph: bool = False
) -> RunDetails:
    method = (await connection.engine()).GetRun
    request = pb.GetRunRequest(run_id=run_id, include_graph=graph, page_size=0 if nodes else 1)
    pages = [page async for page in connection.pages(method, request)] if nodes else []
    first = pages[0] if pages else await connection.call(method, request)
    return decoding.run_details(
        first,
        output=await value_of(connection, run_id, first),
        graph=await value_of(connection, run_id, first, "graph"),
        nodes={
            state.id: decoding.node(state, await value_of(connection, run_id, state))
            for page in pages
            for state in page.nodes
        },
    )


async def standstill(connection: Connection, run_id: str) -> Run:
    """The run once it is no longer running.

    Events only say when to look again: after a resume or a retry, an earlier one is out of date.
    """
    while (run := await details(connection, run_id)).status == "running":
        request = pb.WatchEventsRequest(
            run_id=run_id, after_sequence=run.last_sequence, kinds=["workflow_paused"]
        )
        async with aclosing(event_batches(connection, request)) as pauses:
            await anext(pauses, None)
    return decoding.brief(run)
