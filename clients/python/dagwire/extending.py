"""Calls that add nodes to an open run."""

import os
import re
from itertools import dropwhile, islice
from typing import Any

from dagwire import decoding, encoding, reading, tools
from dagwire.connection import Connection
from dagwire.errors import Fault, InvalidGraphError
from dagwire.results import Extension, Failure
from dagwire.v1 import engine_pb2 as pb

_IN_NODE = re.compile(r"nodes\[(\d+)\]\.(id|params)\b")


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
        listed = (state for page in await reading.pages(connection, run_id) for state in page.nodes)
        states += islice(
            dropwhile(lambda state: state.id != last, listed), 1, count - len(states) + 1
        )
    nodes = await reading.nodes_of(connection, run_id, states, outputs=outputs)
    return Extension(decoding.RUN_STATUSES[response.status], nodes, count)


async def call_tools(
    connection: Connection, run_id: str, calls: tools.ToolCalls, types: tools.ToolTypes
) -> list[dict[str, Any]]:
    """The server takes all nodes or none, so those that it refuses are mended, and all resent."""
    calls = list(calls or ())
    nodes = tools.tool_nodes(calls, types)
    while nodes:
        try:
            return tools.tool_messages(calls, (await extend(connection, run_id, nodes)).nodes)
        except InvalidGraphError as error:
            if (mended := _mend(nodes, error.faults)) == nodes:
                raise
            nodes = mended
    return []


def _mend(nodes: list[dict[str, Any]], faults: list[Fault]) -> list[dict[str, Any]]:
    """Only what a model can get wrong: an id that an earlier turn has used, and arguments."""
    mended = list(nodes)
    objections: dict[int, list[Fault]] = {}
    for fault in faults:
        if not (place := _IN_NODE.match(fault.field)):
            continue
        at = int(place[1])
        if fault.reason == "DUPLICATE_ID":
            mended[at] = {**nodes[at], "id": f"{nodes[at]['id']}-{os.urandom(4).hex()}"}
        elif place[2] == "params":
            objections.setdefault(at, []).append(fault)
    for at, found in objections.items():
        message = "; ".join(f"{fault.message} ({fault.hint})" for fault in found)
        mended[at] = tools.refusal(mended[at]["id"], Failure(found[0].reason, message))
    return mended
