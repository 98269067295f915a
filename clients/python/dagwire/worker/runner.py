"""Starts and cancels attempts on the handlers' loop, and batches what they report."""

import asyncio
from dataclasses import replace

from dagwire.execution.files.store import FileStore
from dagwire.execution.isolation.execution import IsolatingExecutor
from dagwire.execution.limits import AttemptLimits
from dagwire.execution.registry import HandlerRegistry
from dagwire.execution.reports import interrupted
from dagwire.v1 import worker_pb2 as pb
from dagwire.worker.attempt import CANCELLED, Attempt
from dagwire.worker.host import SHUT_DOWN, OnReport, key_of

_RESULTS_PER_REPORT = 32
"""The server can then work on some while the rest are being made."""


class Runner:
    def __init__(
        self,
        registry: HandlerRegistry,
        limits: AttemptLimits,
        files: FileStore,
        on_report: OnReport,
    ) -> None:
        self._resources = registry.resources
        self._executor = IsolatingExecutor(registry, limits, files, logs_messages=False)
        self._unsent = pb.WorkRequest()
        self._on_report = on_report
        self._running: dict[bytes, Attempt] = {}
        self._one_ended = asyncio.Event()

    async def stop(self) -> None:
        """Interrupt every attempt, and wait until their handlers have returned."""
        for attempt in list(self._running.values()):
            attempt.stop(interrupted(SHUT_DOWN))
        while self._running:
            self._one_ended.clear()
            await self._one_ended.wait()
        self._send()
        await self._resources.aclose()

    def apply(self, order: pb.WorkResponse) -> None:
        if order.HasField("welcome"):
            welcome = order.welcome
            self._executor.limits = replace(
                self._executor.limits,
                value_bytes=welcome.value_bytes,
                stream_bytes=welcome.stream_bytes,
            )
        for assignment in order.assignments:
            started = Attempt(assignment, self._emit)
            self._running[key_of(assignment.id)] = started
            started.start(self._executor)
        for cancelled in order.cancels:
            if attempt := self._running.get(key_of(cancelled)):
                attempt.stop(CANCELLED)

    def _emit(self, item: pb.Update | pb.Result) -> None:
        if isinstance(item, pb.Update):
            self._unsent.updates.append(item)
            self._send()  # At once, since its handler may go on to block the loop.
            return
        if not self._unsent.results:
            asyncio.get_running_loop().call_soon(self._send)
        self._unsent.results.append(item)
        if len(self._unsent.results) == _RESULTS_PER_REPORT:
            self._send()
        del self._running[key_of(item.id)]
        self._one_ended.set()

    def _send(self) -> None:
        if self._unsent.results or self._unsent.updates:
            report, self._unsent = self._unsent, pb.WorkRequest()
            self._on_report(report)
