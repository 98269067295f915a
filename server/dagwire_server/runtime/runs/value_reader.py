"""Reads the values that runs refer to: from beside the log, from an event, or part by part."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Collection
from concurrent.futures import ThreadPoolExecutor

from dagwire.v1.events_pb2 import EventBatch
from dagwire_server.base.errors import NotFoundError, UnavailableError
from dagwire_server.base.limits import PAGE_BYTES
from dagwire_server.base.values import quote
from dagwire_server.core.composites import Part, decode_manifest, manifest_of
from dagwire_server.core.records import Stored, logged_sequence
from dagwire_server.core.values import Values
from dagwire_server.store.log import Store

# These threads wait for the store, which may itself need the loop's default ones.
_THREADS = ThreadPoolExecutor(32, "values")
_PARTS_PER_READ = 1000


class ValueReader:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def read_all(self, run_id: str, wanted: Collection[Stored]) -> dict[str, bytes]:
        """By id. Raises NotFoundError."""
        texts: dict[str, bytes] = {}
        in_events: dict[int, str] = {}
        plain: list[str] = []
        for value in wanted:
            if sequence := logged_sequence(run_id, value):
                in_events[sequence] = value.value_id
            elif manifest_of(value):
                texts[value.value_id] = b"".join([p async for p in self.stream(run_id, value)])
            else:
                plain.append(value.value_id)
        if plain:
            texts |= await self._store.read_values(run_id, plain)
        for sequence in sorted(in_events):
            if in_events[sequence] not in texts:
                texts |= await self._read_outputs(run_id, sequence, in_events)
        for value in wanted:
            if value.value_id not in texts:
                raise unknown_value(run_id, value)
        return texts

    async def read(self, run_id: str, value: Stored) -> bytes:
        return (await self.read_all(run_id, [value]))[value.value_id]

    async def stream(self, run_id: str, value: Stored) -> AsyncIterator[bytes]:
        """It holds little more than one page, however large the value is."""
        if logged_sequence(run_id, value):
            yield await self.read(run_id, value)
        elif not (stored := manifest_of(value)):
            async with contextlib.aclosing(
                self._store.stream_value(run_id, value.value_id)
            ) as read:
                async for chunk in read:
                    yield chunk
        else:
            manifest = decode_manifest(await self.read(run_id, stored))
            yield manifest.brackets[:1]
            for number, group in enumerate(_grouped(manifest.parts)):
                comma = b"," if number else b""
                if len(group) == 1:
                    yield comma + group[0].prefix
                    async for chunk in self.stream(run_id, group[0].value):
                        yield chunk
                else:
                    texts = await self.read_all(run_id, [part.value for part in group])
                    yield comma + b",".join(p.prefix + texts[p.value.value_id] for p in group)
            yield manifest.brackets[1:]

    async def in_thread[Result](
        self, run_id: str, values: Values, work: Callable[[], Result]
    ) -> Result:
        """Do something off the event loop, where it can wait for each value that it reads."""
        loop, is_wanted = asyncio.get_running_loop(), True

        def fetch(value: Stored) -> bytes:
            if not is_wanted:
                raise UnavailableError("the request has ended")
            return asyncio.run_coroutine_threadsafe(self.read(run_id, value), loop).result()

        values.fetch = fetch
        try:
            return await loop.run_in_executor(_THREADS, work)
        finally:
            values.fetch, is_wanted = None, False
            values.read.clear()

    async def _read_outputs(
        self, run_id: str, first: int, wanted: dict[int, str]
    ) -> dict[str, bytes]:
        """Those of `wanted` that are on the page of the log which has `first`."""
        entries, _ = await self._store.read_run(run_id, first - 1)
        return {
            wanted[event.sequence]: (
                event.node_completed.output_json or event.node_failed.output_json
            ).encode()
            for entry in entries
            for event in EventBatch.FromString(entry.events).events
            if event.sequence in wanted
        }


def _grouped(parts: list[Part]) -> list[list[Part]]:
    """Neighbours that fit one page are read together."""
    groups: list[list[Part]] = []
    size = 0
    for part in parts:
        size += part.value.size_bytes
        if not groups or size > PAGE_BYTES or len(groups[-1]) == _PARTS_PER_READ:
            groups.append([])
            size = part.value.size_bytes
        groups[-1].append(part)
    return groups


def unknown_value(run_id: str, value: Stored) -> NotFoundError:
    return NotFoundError(f"run {quote(run_id)} has no value {quote(value.value_id)}")
