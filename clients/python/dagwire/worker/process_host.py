"""A host in a child process, where not even Python's global lock can hold up the heartbeats.

The child reads `HostSettings` on stdin, and answers with its types or a `SetupError`. These are
pickled. After that, each frame holds one message of the worker protocol.
"""

import asyncio
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from dagwire.execution.errors import SetupError
from dagwire.execution.files.relay import FileRelay
from dagwire.execution.frames import FrameReader, describe_exit, frame
from dagwire.execution.limits import AttemptLimits
from dagwire.execution.registry import HandlerRegistry
from dagwire.v1 import worker_pb2 as pb
from dagwire.worker.host import UNWIND_SECONDS, OnReport
lazy from dagwire.endpoint import Endpoint
lazy from dagwire.worker.files import RemoteFiles

_CHANGED = "the plugins have changed since the worker started"


class HostSettings(NamedTuple):
    load: Callable[[], HandlerRegistry]
    """The child calls this, so it must be picklable. It may raise `SetupError`."""
    limits: AttemptLimits


class ProcessHost:
    isolates = True

    def __init__(self, settings: HostSettings, endpoint: Endpoint, on_report: OnReport) -> None:
        self._files = RemoteFiles(endpoint)
        self._settings = settings
        self._on_report = on_report
        self._loop = asyncio.get_running_loop()
        self._offer: asyncio.Future[list[pb.ServedType] | SetupError] = asyncio.Future()
        self._reports = FrameReader(self._receive)
        self._orders: asyncio.Transport | None = None
        self._early_orders: list[pb.WorkResponse] = []

    async def start(self, announced: list[pb.ServedType] | None = None) -> list[pb.ServedType]:
        (orders, its_orders), (reports, its_reports) = socket.socketpair(), socket.socketpair()
        self._relay = FileRelay(self._files)
        with its_orders, its_reports, self._relay.childs_end as its_files:
            numbers = its_orders.fileno(), its_reports.fileno(), its_files.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "dagwire.worker.host_main", *map(str, numbers)],
                bufsize=0,
                stdin=subprocess.PIPE,
                pass_fds=numbers,
            )
        assert self._process.stdin
        pickle.dump(self._settings, self._process.stdin)
        self.ended = asyncio.create_task(self._wait())

        outcomes: list[asyncio.Future[Any]] = [self._offer, self.ended]
        try:
            await self._loop.create_connection(lambda: self._reports, sock=reports)
            await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
            offer = self._offer.result() if self._offer.done() else self.ended.result()
            if isinstance(offer, SetupError):
                raise offer
            if announced and offer != announced:
                raise SetupError(_CHANGED)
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
            await asyncio.wait([self.ended], timeout=UNWIND_SECONDS)
        finally:
            self._process.kill()
        await asyncio.wait([self.ended])

    async def _wait(self) -> SetupError:
        code = await asyncio.to_thread(self._process.wait)
        await self._reports.wait_for_rest()
        self._relay.close()
        await self._files.close()
        return SetupError(f"the process that runs the handlers {describe_exit(code)}")

    def _receive(self, content: bytes) -> None:
        if self._offer.done():
            self._on_report(pb.WorkRequest.FromString(content))
        else:
            self._offer.set_result(pickle.loads(content))
