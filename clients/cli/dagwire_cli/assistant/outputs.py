"""Outputs, which can be large, and so are downloaded only when they are to be shown."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import structs

from dagwire import AsyncClient, ConflictError, Node

_MAY_HAVE_OUTPUT = ("completed", "failed", "cancelled")


class _Kept(NamedTuple):
    place: tuple[str, str]
    sequence: int
    value: Any


class LastOutput:
    """A model reads one output in many pages and parts."""

    def __init__(self) -> None:
        self._kept: _Kept | None = None

    async def read(self, client: AsyncClient, run_id: str, node_id: str, *, goes_on: bool) -> Any:
        """A retry can replace an output, but a reading that `goes_on` stays with the old one."""
        sequence = (await client.get(run_id, nodes=False, outputs=False)).last_sequence
        kept, place = self._kept, (run_id, node_id)
        if not (kept and kept.place == place and (goes_on or kept.sequence == sequence)):
            kept = self._kept = _Kept(place, sequence, await client.output(run_id, node_id))
        return kept.value


async def with_outputs(client: AsyncClient, run_id: str, nodes: Sequence[Node]) -> list[Node]:
    async def filled(node: Node) -> Node:
        if node.status not in _MAY_HAVE_OUTPUT:
            return node
        return structs.replace(node, output=await output_of(client, run_id, node.id))

    return await asyncio.gather(*map(filled, nodes))


async def output_of(client: AsyncClient, run_id: str, node_id: str = "") -> Any:
    try:
        return await client.output(run_id, node_id)
    except ConflictError:  # It has just been retried.
        return None
