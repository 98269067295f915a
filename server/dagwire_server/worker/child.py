"""The worker's hold on its host: start it, talk to it and end it."""

import asyncio
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from dagwire.execution.frames import FrameReader, describe_exit, frame
from dagwire.v1 import worker_pb2 as pb
from dagwire_server.base.errors import StartupError
from dagwire_server.worker.wire import HostSettings

_UNWIND_SECONDS = 3
"""How long handlers have to return, once they are told to stop, before the host is killed."""
_CHANGED = "the plugins have changed since the worker started"


class Host:
    def __init__(self, on_report: Callable[[pb.WorkRequest], object]) -> None:
        self._on_report = on_report
        self._loop = asyncio.get_running_loop()
        self._offer: asyncio.Future[list[pb.ServedType] | StartupError] = asyncio.Future()
        self._reports = FrameReader(self._hear)
        self._orders: asyncio.Transport | None = None
        self._early_orders: list[pb.WorkResponse] = []

    async def start(
        self, settings: HostSettings, announced: list[pb.ServedType] | None = None
    ) -> list[pb.ServedType]:
        """Give the types that it serves, which must be any `announced`. Raises `StartupError`."""
        (orders, its_orders), (reports, its_reports) = socket.socketpair(), socket.socketpair()
        with its_orders, its_reports:
            numbers = its_orders.fileno(), its_reports.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "dagwire_server.worker.host", *map(str, numbers)],
                bufsize=0,
                stdin=subprocess.PIPE,
                pass_fds=numbers,
            )
        assert self._process.stdin
        pickle.dump(settings, self._process.stdin)
        self.ended = asyncio.create_task(self._wait())
        """Says how it ended, once all that it reported has been heard."""

        outcomes: list[asyncio.Future[Any]] = [self._offer, self.ended]
        try:
            await self._loop.create_connection(lambda: self._reports, sock=reports)
            await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
            offer = self._offer.result() if self._offer.done() else self.ended.result()
            if isinstance(offer, StartupError):
                raise offer
            if announced and offer != announced:
                raise StartupError(_CHANGED)
            self._orders, _ = await self._loop.create_connection(asyncio.Protocol, sock=orders)
        except BaseException:
            self._process.kill()
            raise
        while self._early_orders:
            self.send(self._early_orders.pop(0))
        return offer

    def send(self, order: pb.WorkResponse) -> None:
        if not self._orders:
            self._early_orders.append(order)
        elif not self._orders.is_closing():
            self._orders.write(frame(order.SerializeToString()))

    async def stop(self) -> None:
        """Afterwards no handler runs."""
        if self._orders:
            self._orders.close()
        try:
            await asyncio.wait([self.ended], timeout=_UNWIND_SECONDS)
        finally:
            self._process.kill()
        await asyncio.wait([self.ended])

    async def _wait(self) -> StartupError:
        code = await asyncio.to_thread(self._process.wait)
        await self._reports.hear_out()
        return StartupError(f"the process that runs the handlers {describe_exit(code)}")

    def _hear(self, content: bytes) -> None:
        if self._offer.done():
            self._on_report(pb.WorkRequest.FromString(content))
        else:
            self._offer.set_result(pickle.loads(content))
