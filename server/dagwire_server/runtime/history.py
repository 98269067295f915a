"""Runs as the log has them. Reads come from here, so they never see what is not committed."""

import asyncio
from collections import OrderedDict

import msgspec

from dagwire_server.core.state import RunState, Stored, Value
from dagwire_server.errors import NotFoundError
from dagwire_server.graph.spec import RunSpec
from dagwire_server.limits import CACHED_VIEWS, INLINE_PARSE_BYTES
from dagwire_server.runtime.bus import unknown_run
from dagwire_server.store.interface import Store
from dagwire_server.values import encode, quote

GRAPH_VALUE_ID = "graph"

_decode_plan = msgspec.json.Decoder(RunSpec).decode


class History:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._views: OrderedDict[str, RunState] = OrderedDict()
        self._deletions = 0

    async def view(self, run_id: str) -> RunState:
        """A shared state, to be read at once. It is kept, so paging or polling folds only news."""
        deletions = self._deletions
        state = self._views.get(run_id) or await self._begin(run_id)
        await self._catch_up(state)
        if deletions != self._deletions and not await self._store.last_entry(run_id):
            raise unknown_run(run_id)
        self._views[run_id] = state
        self._views.move_to_end(run_id)
        if len(self._views) > CACHED_VIEWS:
            self._views.popitem(last=False)
        return state

    def forget(self, run_id: str) -> None:
        self._views.pop(run_id, None)
        self._deletions += 1

    async def load(self, run_id: str) -> tuple[RunState, dict[str, bytes]]:
        """A state for a machine to own, and the large values that it refers to."""
        state = await self._begin(run_id)
        await self._catch_up(state)
        stored = {node.output for node in state.nodes.values() if isinstance(node.output, Stored)}
        return state, {value.value_id: await self.read(run_id, value) for value in stored}

    async def read(self, run_id: str, value: Value) -> bytes:
        if isinstance(value, str):
            return value.encode() or b"null"
        if value.value_id == GRAPH_VALUE_ID:
            return await asyncio.to_thread(encode, (await self.view(run_id)).spec.as_document())
        text = await self._store.read_value(run_id, value.value_id)
        if text is None:
            raise NotFoundError(f"run {quote(run_id)} has no value {quote(value.value_id)}")
        return text

    async def _begin(self, run_id: str) -> RunState:
        plan = await self._store.read_plan(run_id)
        if plan is None:
            raise unknown_run(run_id)
        if len(plan) <= INLINE_PARSE_BYTES:
            return RunState(run_id, _decode_plan(plan))
        return await asyncio.to_thread(lambda: RunState(run_id, _decode_plan(plan)))

    async def _catch_up(self, state: RunState) -> None:
        more = True
        while more:
            entries, more = await self._store.read_run(state.run_id, state.sequence)
            for entry in entries:
                state.fold(entry.events)
