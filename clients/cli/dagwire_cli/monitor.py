"""Shows a run's events and asks its questions, until it ends or cannot go on."""

import asyncio
import math
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING

import dagwire
from dagwire import Event, RunDetails
from dagwire_cli import keyboard, terminal
from dagwire_cli.first_of import first_of
from dagwire_cli.questions import Questions
from dagwire_cli.views.lines import EventLines

if TYPE_CHECKING:
    from dagwire_cli.views.live import LiveView

type _Show = Callable[[list[Event]], None]


class RunMonitor:
    """Nobody else can reach an engine that `is_private`. Events up to `after` are old."""

    def __init__(
        self, client: dagwire.AsyncClient, run_id: str, *, after: int, is_private: bool
    ) -> None:
        self._client = client
        self._run_id = run_id
        self._shown = after
        self._live: LiveView | None = None
        self._screen = asyncio.Lock()
        self._questions = Questions(
            client, run_id, is_private=is_private, screen=self._yield_screen
        )

    async def follow(self, json: bool) -> RunDetails:
        """Give the run once it has ended, or stands still with nobody here to wait or answer.

        It comes with its nodes if `json` is set.
        """
        # A pipe or a file gets only the output, which a program may read.
        on_stdout = terminal.claim_stdout().isatty() and not json
        screen = terminal.claim_stdout() if on_stdout else sys.stderr
        if terminal.is_interactive(screen):
            from dagwire_cli.views.live import LiveView
            from dagwire_cli.views.view_model import RunViewModel

            model, self._shown = RunViewModel(await self._client.get(self._run_id)), 0
            async with LiveView(model, screen) as self._live:
                return await self._follow(model.apply, nodes=json)
        if json:
            return await self._follow(None, nodes=True)
        lines = EventLines(with_run_id=False)
        write = terminal.write_lines if on_stdout else terminal.write_errors
        return await self._follow(lambda events: write(lines.describe(events)), nodes=False)

    async def _follow(self, show: _Show | None, *, nodes: bool) -> RunDetails:
        while True:
            await (
                first_of(self._prompt_and_wait(), self._show(show))
                if show
                else self._prompt_and_wait()
            )
            run = await self._client.get(self._run_id, nodes=nodes)
            if show and self._shown < run.last_sequence:
                await self._show(show, until=run.last_sequence)
            if run.status != "running":  # Somebody else may have moved it on just now.
                return run

    async def _prompt_and_wait(self) -> None:
        if keyboard.is_attended():
            await self._questions.ask_all()
        await self._client.wait(self._run_id)

    async def _show(self, show: _Show, until: float = math.inf) -> None:
        async with aclosing(self._client.watch_batches(self._run_id, self._shown)) as batches:
            async for events, _ in batches:
                async with self._screen:
                    show(events)
                self._shown = events[-1].sequence
                if self._shown >= until:
                    return

    @asynccontextmanager
    async def _yield_screen(self) -> AsyncIterator[None]:
        """While a question is asked the watch falls behind, which loses no event."""
        async with self._screen:
            with self._live.hidden() if self._live else nullcontext():
                yield
