"""Calls that add nodes to an open run."""

import hashlib
import re
from contextlib import aclosing
from itertools import dropwhile, islice
from typing import Any

from dagwire import decoding, encoding, runs, tools
from dagwire.connection import Connection
from dagwire.errors import Fault, InvalidGraphError
from dagwire.results import Extension, Failure, Node
from dagwire.to_json import encode
from dagwire.v1 import engine_pb2 as pb
from dagwire.watch import event_batches

_IN_NODE = re.compile(r"nodes\[(\d+)\]\.(id|params)\b")
_SETTLED = ("completed", "failed", "skipped", "cancelled")
_WAKING_KINDS = [*(f"node_{status}" for status in _SETTLED), "workflow_paused"]


async def extend(
    connection: Connection,
    run_id: str,
    graph: encoding.Addition | None,
    *,
    wait: bool = True,
    close: bool = False,
    outputs: bool = True,
    request_id: str | None = None,
) -> Extension:
    request = pb.ExtendGraphRequest(
        run_id=run_id,
        wait=wait,
        close=close,
        request_id=request_id or "",
        **encoding.addition_fields(graph),
    )
    response = await connection.change((await connection.engine()).ExtendGraph, request)
    states, count = list(response.nodes), response.node_count
    if 0 < len(states) < count:
        # They were added at once, so the rest follow the last one that had room.
        last = states[-1].id
        listed = (state for page in await runs.pages(connection, run_id) for state in page.nodes)
        states += islice(
            dropwhile(lambda state: state.id != last, listed), 1, count - len(states) + 1
        )
    nodes = await runs.nodes_of(connection, run_id, states, outputs=outputs)
    return Extension(decoding.run_status(response.status), nodes, count)


async def call_tools(
    connection: Connection,
    run_id: str,
    calls: tools.ToolCalls,
    types: tools.ToolTypes,
    prefix: str = "",
) -> list[dict[str, Any]]:
    """The server takes all nodes or none, so refused ones are replaced and all are resent."""
    calls = list(calls or ())
    nodes = tools.with_hashed_ids(calls, tools.tool_nodes(calls, types, prefix=prefix))
    ids = [node["id"] for node in nodes]
    results: dict[str, Node] = {}
    while nodes:
        # A whole turn that is sent again is then answered in one round trip, as it was at first.
        request_id = hashlib.sha256(encode([run_id, nodes])).hexdigest()
        try:
            results = (await extend(connection, run_id, nodes, request_id=request_id)).nodes
            break
        except InvalidGraphError as error:
            if (repaired := _repair(nodes, error.faults)) == nodes:
                raise
            nodes = repaired
    if earlier := set(ids) - results.keys():
        results |= await _settled(connection, run_id, earlier)
    return tools.tool_messages(calls, {node_id: results[node_id] for node_id in ids})


def _repair(nodes: list[dict[str, Any]], faults: list[Fault]) -> list[dict[str, Any]]:
    """Leave out the calls that the run has already, and answer those with wrong arguments."""
    repaired = dict(enumerate(nodes))
    param_faults: dict[int, list[Fault]] = {}
    for fault in faults:
        if not (place := _IN_NODE.match(fault.field)):
            continue
        at = int(place[1])
        if fault.reason == "DUPLICATE_ID":
            repaired.pop(at, None)
        elif place[2] == "params":
            param_faults.setdefault(at, []).append(fault)
    for at in param_faults.keys() & repaired.keys():
        message = "; ".join(f"{fault.message} ({fault.hint})" for fault in param_faults[at])
        repaired[at] = tools.refusal(nodes[at]["id"], Failure(param_faults[at][0].reason, message))
    return list(repaired.values())


async def _settled(connection: Connection, run_id: str, ids: set[str]) -> dict[str, Node]:
    """Give these nodes once they have settled, or the run is no longer running."""
    while True:
        pages = await runs.pages(connection, run_id)
        states = [state for page in pages for state in page.nodes if state.id in ids]
        run = decoding.run_details(pages[0], output=None, graph=None, nodes={})
        nodes = await runs.nodes_of(connection, run_id, states)
        if run.status != "running" or all(node.status in _SETTLED for node in nodes.values()):
            return nodes
        request = pb.WatchEventsRequest(
            run_id=run_id, after_sequence=run.last_sequence, kinds=_WAKING_KINDS
        )
        async with aclosing(event_batches(connection, request)) as batches:
            await anext(batches, None)
