"""A worker's side of WorkerService: one stream after another, for as long as it takes."""

import asyncio
import contextlib
import logging
import random
import time

import grpc

from dagwire.connection import reach
from dagwire.endpoint import Endpoint
from dagwire.errors import DagwireError
from dagwire.status import read_status
from dagwire.v1 import worker_pb2 as pb
from dagwire.v1.worker_pb2_grpc import WorkerServiceStub
from dagwire.worker.proxy_limit import adapt_to_proxy
from dagwire.worker.workload import Workload

logger = logging.getLogger(__name__)

type _Call = "grpc.aio.StreamStreamCall[pb.WorkRequest, pb.WorkResponse]"

_TOKEN_REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)
_REFUSALS = (*_TOKEN_REFUSALS, grpc.StatusCode.INVALID_ARGUMENT)
# A write fails only because the stream has ended, and the next read says so.
_WRITE_FAILURES = (grpc.aio.AioRpcError, asyncio.InvalidStateError)
_WELCOME_SECONDS = 10
_SILENT_HEARTBEATS = 2
_FIRST_DELAY_SECONDS = 0.05
_LONGEST_DELAY_SECONDS = 1.0
_RECOVERED_SECONDS = 10


class WorkStream:
    def __init__(self, endpoint: Endpoint, workload: Workload) -> None:
        self.is_connected = False
        self._endpoint = endpoint
        self._hello = pb.Hello()
        self._hello_bytes = 0
        self._workload = workload
        self._outbox = workload.outbox
        self._welcomed = self._heard = 0.0
        self._is_full = False
        """The stream has carried all that a proxy lets it, and is being replaced."""
        self._delay = _FIRST_DELAY_SECONDS
        self._problem = ""
        """The last one that was logged, so that a long outage takes one line."""

    async def run(self, hello: pb.Hello) -> None:
        """Return once drained. Raises `DagwireError` if the server refuses the worker."""
        self._hello = hello
        while not self._is_drained:
            self._is_full = False
            problem = await self._try_stream()
            if self._is_full:
                continue
            self.is_connected = False
            if self._is_drained:
                return
            if problem != self._problem:
                self._problem = problem
                logger.warning("reconnecting", extra={"why": problem})
            await asyncio.sleep(self._delay * random.uniform(0.5, 1))
            self._delay = min(2 * self._delay, _LONGEST_DELAY_SECONDS)

    @property
    def _is_drained(self) -> bool:
        return self._outbox.draining and not self._workload.held()

    async def _try_stream(self) -> str:
        """Say why it ended. Each has a new channel, since a silent one may look healthy."""
        self._hello.connection += 1
        try:
            async with self._endpoint.open_channel(
                ("grpc.max_receive_message_length", -1)
            ) as channel:
                try:
                    await self._run_stream(channel)
                except grpc.aio.AioRpcError as failure:
                    if failure.code() == grpc.StatusCode.INTERNAL:
                        await self._check_token(channel)
                        credentials = self._endpoint.read_credentials()
                        await adapt_to_proxy(channel, credentials, self._outbox, self._hello_bytes)
                    raise
        except grpc.aio.AioRpcError as failure:
            error, _ = read_status(failure, self._endpoint.address)
            if failure.code() in _REFUSALS:
                raise DagwireError(f"the worker was refused: {error}", error.reason) from None
            return str(error)
        except TimeoutError:
            return "the server does not answer"
        except OSError as error:  # A certificate is being replaced.
            return str(error)
        return "the server ended the stream"

    async def _run_stream(self, channel: grpc.aio.Channel) -> None:
        async with asyncio.timeout(_WELCOME_SECONDS):
            await reach(channel)
            call = WorkerServiceStub(channel).Work(metadata=self._endpoint.read_credentials())
            first = await self._send_hello(call)
        if not isinstance(first, pb.WorkResponse):
            return
        self._welcomed = self._heard = time.monotonic()
        if not self.is_connected:
            self.is_connected, self._problem = True, ""
            who = {"worker_id": self._hello.worker_id, "address": self._endpoint.address}
            logger.info("connected", extra=who)
        self._workload.take(first)

        heartbeat = first.welcome.heartbeat_ms / 1000
        jobs = (
            self._read(call),
            self._write(call),
            self._send_heartbeats(heartbeat),
            self._detect_silence(heartbeat),
        )
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            ended.pop().result()
        finally:
            for task in tasks:
                task.cancel()

    async def _check_token(self, channel: grpc.aio.Channel) -> None:
        """gRPC can replace a refusal with INTERNAL if a write meets it. This stream has none."""
        call = WorkerServiceStub(channel).Work(
            iter(()), metadata=self._endpoint.read_credentials(), timeout=_WELCOME_SECONDS
        )
        if await call.code() in _TOKEN_REFUSALS:
            await call.read()  # Raises it.

    async def _send_hello(self, call: _Call) -> object:
        hello = pb.Hello(held=self._workload.held())
        hello.MergeFrom(self._hello)
        first = self._outbox.begin_stream(hello)
        self._hello_bytes = self._outbox.sent_bytes
        with contextlib.suppress(*_WRITE_FAILURES):
            await call.write(first)
        return await call.read()

    async def _read(self, call: _Call) -> None:
        while isinstance(message := await call.read(), pb.WorkResponse):
            self._heard = time.monotonic()
            # A Welcome proves little: the stream may break at its next message, every time.
            if message.acknowledgements or self._heard - self._welcomed > _RECOVERED_SECONDS:
                self._delay = _FIRST_DELAY_SECONDS
            self._workload.take(message)

    async def _write(self, call: _Call) -> None:
        with contextlib.suppress(*_WRITE_FAILURES):
            while (message := await self._outbox.next_message()) is not None:
                await call.write(message)
            # The server reads all that came before this, and then ends the stream.
            self._is_full = True
            await call.done_writing()
        await asyncio.Future()  # The reader reports why the stream ended.

    async def _send_heartbeats(self, heartbeat: float) -> None:
        while True:
            await asyncio.sleep(heartbeat)
            self._outbox.add_heartbeat()

    async def _detect_silence(self, heartbeat: float) -> None:
        while (left := self._heard + _SILENT_HEARTBEATS * heartbeat - time.monotonic()) > 0:
            await asyncio.sleep(left)
        raise TimeoutError
