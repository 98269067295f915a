"""Runs as the log has them. Reads come from here, so they never see what is not committed."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from copy import copy
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec

from dagwire_server.base.errors import WrongStateError
from dagwire_server.base.limits import (
    CACHED_VIEWS,
    CHECKPOINT_EVENTS,
    INLINE_PARSE_BYTES,
    KIB,
    NODE_BYTES,
    PAGE_BYTES,
)
from dagwire_server.base.memory import MemoryBudget, Use
from dagwire_server.base.values import encode, quote
from dagwire_server.core import checkpoint
from dagwire_server.core.checkpoint import NO_SPECS, Specs
from dagwire_server.core.records import SEALED, NodeState, Stored, Value, is_inline, size_of
from dagwire_server.core.sealed import spec_values, whole_spec
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import IllegalTransitionError
from dagwire_server.core.values import Values
from dagwire_server.graph.durations import with_units
from dagwire_server.graph.spec import RunSpec, decode_run_spec
from dagwire_server.runtime.runs.value_reader import ValueReader, unknown_value
from dagwire_server.runtime.watch.bus import unknown_run
from dagwire_server.store.log import LogEntry, Page, Store

GRAPH_VALUE_ID = "graph"
READER_PATIENCE_SECONDS = 60
"""How long a reader waits for memory before it is refused."""
_VIEWS_SHARE = 0.1
_FOLDED_BYTES = 32 * KIB
"""The event loop gets a turn after so many, which take a few milliseconds to fold."""


async def read_plan[Result](
    store: Store, run_id: str, use: Callable[[RunSpec], Result]
) -> Result | None:
    """None if there is no such run."""
    plan = await store.read_plan(run_id)
    return None if plan is None else await _decoded(plan, use)


async def _decoded[Result](plan: bytes, use: Callable[[RunSpec], Result]) -> Result:
    """A large plan is decoded, and used, off the event loop."""
    if len(plan) <= INLINE_PARSE_BYTES:
        return use(decode_run_spec(plan))
    return await asyncio.to_thread(lambda: use(decode_run_spec(plan)))


async def read_log(store: Store, run_id: str, after: int = 0) -> AsyncIterator[LogEntry]:
    """A run's entries from the one that has the event after this sequence."""
    more = True
    while more:
        entries, more = await store.read_run(run_id, after)
        for entry in entries:
            after = entry.last_sequence
            yield entry


class LoadedRun(NamedTuple):
    """A state for a machine to own."""

    state: RunState
    values: Values
    """Only those that `whole_spec` reads."""
    saved: Specs


class History:
    def __init__(self, store: Store, memory: MemoryBudget) -> None:
        self.memory = memory
        self.values = ValueReader(store)
        self._store = store
        self._views: dict[str, tuple[RunState, int]] = {}
        """With what each is charged, least recently used first."""
        self._folding: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def view(self, run_id: str) -> RunState:
        """A shared state, to be read at once. It is cached, so each event is folded once."""
        async with self._folding.setdefault(run_id, asyncio.Lock()):
            cached, _ = self._views.get(run_id, (None, 0))
            state = await self.catch_up(run_id, cached)
            self.forget(run_id)
            self._views[run_id] = state, state.size_bytes
            self.memory.charge(state.size_bytes, Use.VIEWS)
        most = self.memory.capacity * _VIEWS_SHARE
        while len(self._views) > (1 if self.memory.used[Use.VIEWS] > most else CACHED_VIEWS):
            self.forget(next(iter(self._views)))
        return state

    def forget(self, run_id: str) -> None:
        _, size = self._views.pop(run_id, (None, 0))
        self.memory.charge(-size, Use.VIEWS)

    def forget_all(self) -> None:
        for run_id in [*self._views]:
            self.forget(run_id)

    async def load(self, run_id: str) -> LoadedRun:
        state, saved = await self._read_anew(run_id)
        return LoadedRun(state, await self._spec_values(state, saved), saved)

    async def read(self, run_id: str, value: Value) -> bytes:
        return b"".join([chunk async for chunk in self.stream(run_id, value)])

    async def stream(self, run_id: str, value: Value) -> AsyncIterator[bytes]:
        if isinstance(value, str):
            yield value.encode() or b"null"
        elif value.value_id == GRAPH_VALUE_ID:
            state, values, saved = await self.load(run_id)
            spec = await asyncio.to_thread(whole_spec, state, values, None, saved)
            yield await asyncio.to_thread(lambda: encode(with_units(spec.as_document())))
        elif value.value_id.startswith(SEALED):
            raise unknown_value(run_id, value)  # It would let a reader test guesses at a secret.
        else:
            async for chunk in self.values.stream(run_id, value):
                yield chunk

    async def first_page(self, run_id: str, nodes: Iterable[NodeState]) -> list[NodeState]:
        """More of them than fit a page, or all, with the outputs that a response has inline."""
        page, size = [], 0
        for node in nodes:
            page.append(node)
            if size >= PAGE_BYTES:
                break
            size += len(node.id) + (size_of(node.output) if is_inline(node.output) else 0)
        wanted = [
            output
            for node in page
            if isinstance(output := node.output, Stored) and is_inline(output)
        ]
        if not wanted:
            return page
        page = [*map(copy, page)]
        texts = await self.values.read_all(run_id, wanted)
        for node in page:
            if isinstance(node.output, Stored) and node.output.value_id in texts:
                node.output = texts[node.output.value_id].decode()
        return page

    async def catch_up(self, run_id: str, state: RunState | None) -> RunState:
        if state is None:
            return (await self._read_anew(run_id))[0]
        await self._fold_rest(state, await self._store.read_run(run_id, state.sequence))
        return state

    async def _read_anew(self, run_id: str) -> tuple[RunState, Specs]:
        state, saved = await self._begin(run_id), NO_SPECS
        page = await self._store.read_run(run_id, 0)
        if not (
            page.more or (page.entries and page.entries[-1].last_sequence >= CHECKPOINT_EVENTS)
        ):
            await self._fold_rest(state, page)
            return state, saved
        async with self._room_for(run_id):
            if text := await self._store.read_checkpoint(run_id):
                saved = checkpoint.restore(state, text)
                page = await self._store.read_run(run_id, state.sequence)
            await self._fold_rest(state, page)
        return state, saved

    async def _fold_rest(self, state: RunState, page: Page) -> None:
        await _fold(state, page.entries)
        while page.more:
            page = await self._store.read_run(state.run_id, state.sequence)
            await _fold(state, page.entries)
        # A deletion between two reads looks just like the end of the log.
        if not page.entries and not await self._store.read_record(state.run_id):
            raise unknown_run(state.run_id)

    @contextlib.asynccontextmanager
    async def _room_for(self, run_id: str) -> AsyncIterator[None]:
        record = await self._store.read_record(run_id)
        size = NODE_BYTES * record.node_count if record else 0
        async with self.memory.reserve(size, patience=READER_PATIENCE_SECONDS):
            yield

    async def _begin(self, run_id: str) -> RunState:
        if (plan := await self._store.read_plan(run_id)) is None:
            raise unknown_run(run_id)
        try:
            return await _decoded(plan, partial(RunState, run_id, spec_bytes=len(plan)))
        except msgspec.DecodeError as error:
            raise _damaged(run_id, error) from error

    async def _spec_values(self, state: RunState, saved: Specs) -> Values:
        values = Values()
        values.pin(await self.values.read_all(state.run_id, spec_values(state, saved)))
        return values


async def _fold(state: RunState, entries: list[LogEntry]) -> None:
    size = 0
    try:
        for entry in entries:
            if size > _FOLDED_BYTES:
                size = 0
                await asyncio.sleep(0)
            state.fold(entry.events)
            size += len(entry.events)
    except IllegalTransitionError as error:
        raise _damaged(state.run_id, error) from error


def _damaged(run_id: str, error: Exception) -> WrongStateError:
    return WrongStateError(
        f"the log of run {quote(run_id)} is damaged, or could not be upgraded "
        f"when the server started: {error}"
    )
