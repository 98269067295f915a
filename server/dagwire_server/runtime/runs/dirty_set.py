"""The runs that have changed since their last commit."""

import asyncio

from dagwire_server.runtime.runs.run import Run


class DirtySet:
    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}
        self.writers: dict[Run, asyncio.Task[None]] = {}
        """For the runs whose large values are being written, ahead of their commit."""
        self.woken = asyncio.Event()
        """Set when the commit loop has something to do."""
        self.settled = asyncio.Event()
        """Set while nothing waits to be committed."""
        self.settled.set()

    def add(self, run: Run) -> None:
        if not (run.retired or run.id in self.runs):
            self.runs[run.id] = run
            self.settled.clear()
            self.woken.set()

    def discard(self, run: Run) -> None:
        self.runs.pop(run.id, None)

    def wake(self) -> None:
        self.woken.set()

    def begin_turn(self) -> None:
        self.woken.clear()

    def end_turn(self) -> None:
        if not (self.runs or self.writers):
            self.settled.set()
