"""Runs as the log has them. Reads come from here, so they never see what is not committed."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from dagwire_server.base.errors import NotFoundError, WrongStateError
from dagwire_server.base.limits import CACHED_VIEWS, INLINE_PARSE_BYTES
from dagwire_server.base.values import encode, quote
from dagwire_server.core.records import SEALED, Stored, Value
from dagwire_server.core.sealed import sealed_ids, whole_spec
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import IllegalTransitionError
from dagwire_server.graph.spec import RunSpec, decode_run_spec
from dagwire_server.runtime.watch.bus import unknown_run
from dagwire_server.store.log import Store

GRAPH_VALUE_ID = "graph"


async def read_plan[Result](
    store: Store, run_id: str, use: Callable[[RunSpec], Result]
) -> Result | None:
    """None if there is no such run. A large plan is decoded, and used, off the event loop."""
    plan = await store.read_plan(run_id)
    if plan is None:
        return None
    if len(plan) <= INLINE_PARSE_BYTES:
        return use(decode_run_spec(plan))
    return await asyncio.to_thread(lambda: use(decode_run_spec(plan)))


class History:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._views: OrderedDict[str, RunState] = OrderedDict()

    async def view(self, run_id: str) -> RunState:
        """A shared state, to be read at once. It is cached, so each event is folded once."""
        state = self._views[run_id] = await self.catch_up(run_id, self._views.get(run_id))
        self._views.move_to_end(run_id)
        if len(self._views) > CACHED_VIEWS:
            self._views.popitem(last=False)
        return state

    def forget(self, run_id: str) -> None:
        self._views.pop(run_id, None)

    async def load(self, run_id: str) -> tuple[RunState, dict[str, bytes]]:
        """A state for a machine to own, and the large values that it refers to."""
        state = await self.catch_up(run_id, None)
        held = (
            value for node in state.nodes.values() for value in (node.output, node.failed_items)
        )
        sealed = (Stored(value_id, 0) for value_id in sealed_ids(state))
        return state, await self._read_all(run_id, [*held, *state.extensions, *sealed])

    async def read(self, run_id: str, value: Value) -> bytes:
        if isinstance(value, str):
            return value.encode() or b"null"
        if value.value_id == GRAPH_VALUE_ID:
            state = await self.view(run_id)
            spec = whole_spec(state, await self._read_all(run_id, state.extensions), None)
            return await asyncio.to_thread(encode, spec.as_document())
        if value.value_id.startswith(SEALED):
            raise _unknown_value(run_id, value)  # It would let a reader test guesses at a secret.
        return await self._read_stored(run_id, value)

    async def catch_up(self, run_id: str, state: RunState | None) -> RunState:
        state, more = state or await self._begin(run_id), True
        while more:
            entries, more = await self._store.read_run(run_id, state.sequence)
            for entry in entries:
                try:
                    state.fold(entry.events)
                except IllegalTransitionError as error:
                    raise WrongStateError(
                        f"the log of run {quote(run_id)} is damaged, or could not be upgraded "
                        f"when the server started: {error}"
                    ) from error
        # A deletion between two reads looks just like the end of the log.
        if not entries and not await self._store.read_record(run_id):
            raise unknown_run(run_id)
        return state

    async def _begin(self, run_id: str) -> RunState:
        state = await read_plan(self._store, run_id, partial(RunState, run_id))
        if state is None:
            raise unknown_run(run_id)
        return state

    async def _read_all(self, run_id: str, values: list[Value]) -> dict[str, bytes]:
        stored = {value for value in values if isinstance(value, Stored)}
        return {value.value_id: await self._read_stored(run_id, value) for value in stored}

    async def _read_stored(self, run_id: str, value: Stored) -> bytes:
        text = await self._store.read_value(run_id, value.value_id)
        if text is None:
            raise _unknown_value(run_id, value)
        return text


def _unknown_value(run_id: str, value: Stored) -> NotFoundError:
    return NotFoundError(f"run {quote(run_id)} has no value {quote(value.value_id)}")
