"""Values of any size. The server sends a large one apart from the message that names it."""

from typing import Any

from dagwire.connection import Connection
from dagwire.fields import read_json
from dagwire.v1 import engine_pb2 as pb


async def value_of(connection: Connection, run_id: str, message: Any, name: str = "output") -> Any:
    """The value that a message holds as `NAME_json`, or names as `stored_NAME`."""
    stored = await stored_text(connection, run_id, message, f"stored_{name}")
    return read_json(stored or getattr(message, f"{name}_json"))


async def stored_text(connection: Connection, run_id: str, message: Any, field: str) -> bytes:
    """The result is empty if the field is not set."""
    if not message.HasField(field):
        return b""
    return await read_output(connection, run_id, value_id=getattr(message, field).value_id)


async def read_output(
    connection: Connection, run_id: str, *, node_id: str = "", value_id: str = ""
) -> bytes:
    engine = await connection.engine()
    request = pb.ReadOutputRequest(run_id=run_id, node_id=node_id, value_id=value_id)
    chunks: list[bytes] = []
    async for response in connection.stream(engine.ReadOutput, request, on_resend=chunks.clear):
        chunks.append(response.chunk)
    return b"".join(chunks)
