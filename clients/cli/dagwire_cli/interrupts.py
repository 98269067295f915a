"""What Ctrl-C does to a run that a command is following."""

import asyncio
import signal
from contextlib import suppress
from typing import Self

import dagwire
from dagwire_cli import terminal


class Interrupts:
    """The first cancels the run, the second its `finally` nodes too, and the third stops waiting.

    Ctrl-C counts only if the run is this command's own, and SIGTERM or a hang-up only if the
    engine ends with this process. Otherwise they end the command, and the run goes on.
    """

    def __init__(self, client: dagwire.AsyncClient, *, owns_run: bool, owns_engine: bool) -> None:
        self._client = client
        self._signals = [signal.SIGINT] if owns_run else []
        if owns_engine:
            self._signals.append(signal.SIGTERM)
            if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
                self._signals.append(signal.SIGHUP)
        self._command = asyncio.current_task()
        self._reasons: asyncio.Queue[str] = asyncio.Queue()
        self._count = 0
        self._canceller: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        for number in self._signals:
            reason = f"interrupted by {number.name}"
            asyncio.get_running_loop().add_signal_handler(number, self._interrupt, reason)
        return self

    async def __aexit__(self, *exception: object) -> None:
        for number in self._signals:
            asyncio.get_running_loop().remove_signal_handler(number)
        if self._canceller is not None:
            self._canceller.cancel()

    def set_run(self, run_id: str) -> None:
        """An interrupt that came while the graph was being submitted takes effect now."""
        self._canceller = asyncio.create_task(self._cancel(run_id))

    def _interrupt(self, reason: str) -> None:
        self._count += 1
        self._reasons.put_nowait(reason)
        tolerated = 1 if self._canceller is None else 2
        if self._count > tolerated and self._command is not None:
            self._command.cancel()

    async def _cancel(self, run_id: str) -> None:
        for force in (False, True):
            reason = await self._reasons.get()
            try:
                with suppress(dagwire.ConflictError):  # The run has just ended by itself.
                    await self._client.cancel(run_id, force=force, reason=reason)
            except dagwire.DagwireError as error:
                terminal.write_errors([f"dagwire: cannot cancel run {run_id}: {error}"])
