"""Calls that outlast a server's restart."""

import asyncio
import copy
import random
import time
from collections.abc import AsyncGenerator, Callable
from typing import TYPE_CHECKING, Any

import grpc

from dagwire.encoding import new_request_id
from dagwire.endpoint import Endpoint
from dagwire.errors import DagwireError, OverloadedError, UnavailableError
from dagwire.tracing import trace_headers
from dagwire.v1.blobs_pb2_grpc import BlobServiceStub
from dagwire.v1.engine_pb2_grpc import EngineServiceStub

if TYPE_CHECKING:
    from dagwire.v1.blobs_pb2_grpc import BlobServiceAsyncStub
    from dagwire.v1.engine_pb2_grpc import EngineServiceAsyncStub

type Unary[Request, Response] = "grpc.aio.UnaryUnaryMultiCallable[Request, Response]"
type _Streaming[Request, Response] = "grpc.aio.UnaryStreamMultiCallable[Request, Response]"

_FAILURES = (grpc.aio.AioRpcError, grpc.aio.UsageError, asyncio.CancelledError)
_FIRST_DELAY_SECONDS = 0.05
_LONGEST_DELAY_SECONDS = 1.0
_RECOVERED_SECONDS = 10.0
"""A call that lasted this long before it failed met a new outage, not the last one again."""


class _Backoff:
    """The pauses between the attempts of one call, during one outage."""

    def __init__(self, retry_for: float) -> None:
        self._resumed = time.monotonic()
        self._deadline = self._resumed + retry_for
        self._delay = _FIRST_DELAY_SECONDS

    @property
    def is_stale(self) -> bool:
        return time.monotonic() - self._resumed > _RECOVERED_SECONDS

    async def pause(self, at_least: float) -> bool:
        """Wait for the next attempt, or say that there is no time left for one."""
        delay = at_least + self._delay * random.uniform(0.5, 1)
        if time.monotonic() + delay > self._deadline:
            return False
        await asyncio.sleep(delay)
        self._delay = min(2 * self._delay, _LONGEST_DELAY_SECONDS)
        self._resumed = time.monotonic()
        return True


class Connection:
    """A channel, which opens on the loop that first uses it."""

    def __init__(self, endpoint: Endpoint, retry_for: float) -> None:
        self._endpoint = endpoint
        self._retry_for = retry_for
        self._channel: grpc.aio.Channel | None = None
        self._stub: EngineServiceAsyncStub
        self._metadata = grpc.aio.Metadata()
        self._reached = False
        self._closed = False

    async def engine(self) -> EngineServiceAsyncStub:
        self._check_open()
        if self._channel is None:
            self._channel = self._endpoint.open_channel()
            self._stub = EngineServiceStub(self._channel)
        if not self._reached:
            reached = await reach(self._channel)
            self._check_open()
            # Read only now, since a server writes its token file as it first starts.
            self._metadata = self._endpoint.read_credentials()
            self._reached |= reached
        return self._stub

    async def blobs(self) -> BlobServiceAsyncStub:
        await self.engine()
        assert self._channel
        return BlobServiceStub(self._channel)

    async def call[Request, Response](
        self, method: Unary[Request, Response], request: Request, *headers: tuple[str, str]
    ) -> Response:
        metadata = grpc.aio.Metadata(*self._metadata, *headers) if headers else self._metadata
        backoff = None
        while True:
            try:
                return await method(request, metadata=metadata)
            except _FAILURES as failure:
                backoff = await self._recover(failure, backoff)

    async def change[Request, Response](
        self, method: Unary[Request, Response], request: Request
    ) -> Response:
        """Make a call that changes something. It gets a request id, so that resending is safe."""
        named: Any = request
        named.request_id = named.request_id or new_request_id()
        return await self.call(method, request, *trace_headers())

    async def pages[Request, Response](
        self, method: Unary[Request, Response], request: Request
    ) -> AsyncGenerator[Response]:
        paged: Any = request
        while True:
            page: Any = await self.call(method, request)
            yield page
            if not page.next_page_token:
                return
            paged.page_token = page.next_page_token

    async def stream[Request, Response](
        self,
        method: _Streaming[Request, Response],
        request: Request,
        on_resend: Callable[[], object] = lambda: None,
    ) -> AsyncGenerator[Response]:
        """After an outage `request` is sent again as it then is, so a reader can move it on."""
        backoff = None
        while True:
            call, start = None, copy.deepcopy(request)
            try:
                call = method(request, metadata=self._metadata)
                async for response in call:
                    yield response
                return
            except _FAILURES as failure:
                # A stream that only answers, and gets no further, has not ended the outage.
                backoff = await self._recover(failure, backoff if request == start else None)
                on_resend()
            finally:
                if call is not None:
                    call.cancel()

    async def close(self) -> None:
        self._closed = True
        if self._channel is not None:
            await self._channel.close(None)

    async def _recover(self, failure: BaseException, backoff: _Backoff | None) -> _Backoff:
        """Return when the call should be sent again, or raise what its caller should see."""
        if not isinstance(failure, grpc.aio.AioRpcError):
            # gRPC ends the calls of a closed channel as if their tasks had been cancelled.
            task = asyncio.current_task()
            if task is not None and not task.cancelling():
                self._check_open()
            raise failure

        from dagwire.status import read_status  # Slow to import, and most programs never need it.

        error, retry_after = read_status(failure, self._endpoint.address)
        if self._reached and isinstance(error, (UnavailableError, OverloadedError)):
            if backoff is None or backoff.is_stale:
                backoff = _Backoff(self._retry_for)
            if await backoff.pause(retry_after):
                return backoff
        raise error from None

    def _check_open(self) -> None:
        if self._closed:
            raise DagwireError("the client is closed", "CLIENT_CLOSED") from None


async def reach(channel: grpc.aio.Channel) -> bool:
    """Whether a server is there. If none is, the next call fails at once and says why."""
    state = channel.get_state(try_to_connect=True)
    while state in (grpc.ChannelConnectivity.IDLE, grpc.ChannelConnectivity.CONNECTING):
        await channel.wait_for_state_change(state)
        try:
            state = channel.get_state(try_to_connect=True)
        except grpc.aio.UsageError:  # The channel was closed meanwhile.
            return False
    return state is grpc.ChannelConnectivity.READY
