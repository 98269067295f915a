"""A bounded wait, during which the host hears how the run is doing."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing

import dagwire
from dagwire_cli.assistant.truncation import cut
from dagwire_cli.first_of import first_of
from dagwire_cli.views.tree import SETTLED

type Notify = Callable[[float, float, str], Awaitable[None]]
"""Takes the progress, the total and a message."""

_SECONDS_BETWEEN_NOTICES = 0.2
_MESSAGE_CHARS = 200
_SETTLING: tuple[dagwire.EventKind, ...] = (
    "node_completed",
    "node_failed",
    "node_skipped",
    "node_cancelled",
)
_REPORTED_KINDS: tuple[dagwire.EventKind, ...] = (
    *_SETTLING,
    "node_started",
    "node_progress",
    "node_retrying",
)
_KINDS: tuple[dagwire.EventKind, ...] = (
    *_REPORTED_KINDS,
    "workflow_started",
    "graph_extended",
    "node_reset",
)


async def wait(
    client: dagwire.AsyncClient,
    run_id: str,
    until: Awaitable[object],
    seconds: float,
    notify: Notify | None,
) -> None:
    awaitables = [until, asyncio.sleep(seconds)]
    if notify:
        counter = _ProgressCounter()
        awaitables += [counter.count(client, run_id), counter.report(notify)]
    await first_of(*awaitables)


class _ProgressCounter:
    def __init__(self) -> None:
        self._declared = 0
        self._added: set[str] = set()
        self._settled: set[str] = set()
        self._message = ""
        self._changed = asyncio.Event()

    async def count(self, client: dagwire.AsyncClient, run_id: str) -> None:
        """Count settled nodes until the run has ended."""
        async with aclosing(client.watch(run_id, kinds=_KINDS)) as events:
            async for event in events:
                self._apply(event)

    async def report(self, notify: Notify) -> None:
        told, notices = -1.0, 0
        while await self._changed.wait():
            self._changed.clear()
            settled, total = len(self._settled), self._declared + len(self._added)
            # The protocol wants every notice to show progress, even if no node has settled since.
            notices = notices + 1 if settled == int(told) else 0
            if told < (progress := settled + notices / (notices + 100)) <= total:
                told = progress
                await notify(progress, total, cut(self._message, _MESSAGE_CHARS))
            await asyncio.sleep(_SECONDS_BETWEEN_NOTICES)

    def _apply(self, event: dagwire.Event) -> None:
        if event.kind == "workflow_started":
            self._declared = event.raw.workflow_started.node_count
        elif event.kind == "graph_extended":
            self._added.update(node.id for node in event.nodes or ())
        if event.node_id and event.status in SETTLED:
            self._settled.add(event.node_id)
        elif event.status:
            self._settled.discard(event.node_id)
        if event.kind in _REPORTED_KINDS:
            self._message = f"{event.node_id}: {event.message or event.kind.removeprefix('node_')}"
            self._changed.set()
