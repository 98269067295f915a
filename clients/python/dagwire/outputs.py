"""Outputs of any size. The server sends a large one apart from the message that names it."""

from typing import Any

from dagwire.connection import Connection
from dagwire.fields import read_json
from dagwire.v1 import engine_pb2 as pb


async def output_of(
    connection: Connection,
    run_id: str,
    holder: pb.SubmitGraphResponse | pb.GetRunResponse | pb.NodeState,
) -> Any:
    if holder.HasField("stored_output"):
        value_id = holder.stored_output.value_id
        return read_json(await read_output(connection, run_id, value_id=value_id))
    return read_json(holder.output_json)


async def read_output(
    connection: Connection, run_id: str, *, node_id: str = "", value_id: str = ""
) -> bytes:
    engine = await connection.engine()
    request = pb.ReadOutputRequest(run_id=run_id, node_id=node_id, value_id=value_id)
    chunks: list[bytes] = []
    async for response in connection.stream(engine.ReadOutput, request, on_resend=chunks.clear):
        chunks.append(response.chunk)
    return b"".join(chunks)
