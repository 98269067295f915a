"""The gRPC server: every call but a health check goes through `Service.bind`."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.message import Message

from dagwire_server.api.auth.caller import TRACEPARENT
from dagwire_server.api.buffers import grpc_calls, parsing
from dagwire_server.api.buffers.transfers import DISCONNECT
from dagwire_server.api.health import Health
from dagwire_server.api.listening import EXCLUSIVE_PORT, listen, uses_tls
from dagwire_server.api.options import ApiOptions
from dagwire_server.api.rpc import status
from dagwire_server.api.rpc.service import RPCS, Service
from dagwire_server.base.errors import InvalidRequestError

type _Handler = "grpc.RpcMethodHandler[Any, Any]"

_RPC_AT = {f"/{rpc.containing_service.full_name}/{name}": name for name, rpc in RPCS.items()}
_UNARY = {name for name, rpc in RPCS.items() if not (rpc.client_streaming or rpc.server_streaming)}
_HEALTH = "/grpc.health.v1.Health/"
_CLOSING_SECONDS = 1
_CACHED_HANDLERS = 1024


class GrpcServer:
    def __init__(self, options: ApiOptions, service: Service, health: Health) -> None:
        """Takes the port, so that a clash is found before any run is resumed."""
        self._server = grpc.aio.server(
            interceptors=[_AuthInterceptor(service)],
            options=[
                EXCLUSIVE_PORT,
                # Nothing reads these statistics, and keeping them costs every call.
                ("grpc.enable_channelz", 0),
                ("grpc.max_receive_message_length", options.limits.request_bytes),
                # Clients may ping an idle watch, and one that has vanished is let go.
                ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
                ("grpc.keepalive_permit_without_calls", 1),
                ("grpc.keepalive_time_ms", 300_000),
                # By default gRPC drops calls at random once 1,000 are waiting to be picked up.
                ("grpc.server.max_pending_requests", 100_000),
                ("grpc.server.max_pending_requests_hard_limit", 100_000),
            ],
        )
        health.add_to(self._server)
        self.address = listen(self._server, options.listen, _credentials(options))

    async def start(self) -> None:
        await self._server.start()

    async def stop(self) -> None:
        await self._server.stop(_CLOSING_SECONDS)


class _AuthInterceptor(grpc.aio.ServerInterceptor):
    """As an interceptor, it refuses a call before its request has been read."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[_Handler | None]], call: Any
    ) -> _Handler | None:
        if not (rpc := _RPC_AT.get(call.method)):
            return await continuation(call) if call.method.startswith(_HEALTH) else None
        metadata = dict(call.invocation_metadata)
        TRACEPARENT.set(metadata.get("traceparent", ""))  # The handler runs in this same task.
        try:
            method = await self._service.bind(metadata.get("authorization", ""), rpc)
            is_whole = rpc in _UNARY and self._service.requests.claim_unwatched_arrival()
            return _handler(self._service, rpc, method, is_whole)
        except Exception as error:
            return grpc.stream_stream_rpc_method_handler(functools.partial(_refuse, error))


async def _refuse(error: Exception, _requests: object, context: status.Context) -> None:
    await status.abort(context, error)


@functools.lru_cache(_CACHED_HANDLERS)
def _handler(service: Service, name: str, method: Callable[[Any], Any], is_whole: bool) -> _Handler:
    """`is_whole` has gRPC gather the request before it calls the handler."""
    rpc = RPCS[name]
    kind = message_factory.GetMessageClass(rpc.input_type)
    parse = kind.FromString
    serialise = message_factory.GetMessageClass(rpc.output_type).SerializeToString
    if rpc.client_streaming and not rpc.server_streaming:
        return grpc.stream_unary_rpc_method_handler(status.unary(method), parse, serialise)
    if rpc.client_streaming:
        return grpc.stream_stream_rpc_method_handler(status.streaming(method), parse, serialise)
    call = _Call(service, kind, method)
    if is_whole:
        return grpc.unary_unary_rpc_method_handler(
            functools.partial(_answer, call.whole), None, serialise
        )
    # The one request is read as if from a stream, which lets a call be refused while it arrives.
    if rpc.server_streaming:
        return grpc.stream_stream_rpc_method_handler(functools.partial(_answer, call.stream))
    return grpc.stream_unary_rpc_method_handler(
        functools.partial(_answer, call.unary), None, serialise
    )


async def _answer(
    call: Callable[[Any, status.Context], Awaitable[Any]], request: object, context: status.Context
) -> Any:
    try:
        return await call(request, context)
    except grpc.aio.InternalError:
        raise asyncio.CancelledError from None  # The client went away during a write.
    except Exception as error:
        refusal = status.translate(error)
    # gRPC keeps what an abort raises, which here does not lead back to the request.
    del request
    return await status.send(context, refusal)


class _Call:
    """An RPC that takes one request, within the server's memory."""

    def __init__(self, service: Service, kind: type[Message], method: Callable[[Any], Any]) -> None:
        self._requests, self._responses = service.requests, service.responses
        self._kind = kind
        self._method = method

    async def whole(self, data: bytes, _context: status.Context) -> Any:
        self._requests.end_unwatched_arrival()
        return await self._serve(data)

    async def unary(self, _requests: object, context: status.Context) -> Any:
        return await self._serve(await self._read(context))

    async def _serve(self, data: bytes) -> Any:
        async def handle() -> Any:
            return await self._method(await self._parse(data))

        return await self._requests.serve(len(data), handle)

    async def stream(self, _requests: object, context: status.Context) -> None:
        data, task = await self._read(context), asyncio.current_task()
        assert task
        request = await self._requests.serve(len(data), lambda: self._parse(data))
        DISCONNECT.set(reset := functools.partial(grpc_calls.reset, task))
        async with contextlib.aclosing(self._method(request)) as responses:
            async for response in responses:
                # Events are serialised once, when they are stored.
                sent = response if isinstance(response, bytes) else response.SerializeToString()
                await self._responses.send(len(sent), functools.partial(context.write, sent), reset)

    async def _read(self, context: status.Context) -> bytes:
        data = await self._requests.receive(context.read())
        if not isinstance(data, bytes):
            raise InvalidRequestError("the call has no request")
        return data

    def _parse(self, data: bytes) -> Coroutine[Any, Any, Message]:
        return parsing.parse(data, self._kind, self._requests.limits)


def _credentials(options: ApiOptions) -> grpc.ServerCredentials | None:
    if not uses_tls(options, options.listen):
        return None

    from dagwire_server.api import tls

    return tls.credentials(options)
