"""EngineService over the Connect protocol, built from its descriptor."""

import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

from connectrpc.code import Code
from connectrpc.compression.gzip import GzipCompression
from connectrpc.errors import ConnectError
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from connectrpc.request import RequestContext
from connectrpc.server import ConnectASGIApplication, Endpoint
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from protobuf import DescService
from protobuf.wkt import Any as Packed
from protobuf.wkt import FileDescriptorProto, FileDescriptorSet
from protobuf.wkt.google.protobuf.descriptor_pb import ServiceDescriptorProto

from dagwire.v1 import engine_pb2
from dagwire_server.api.asgi import Receive
from dagwire_server.api.buffers.requests import RequestBuffers
from dagwire_server.api.http.codecs import BinaryCodec, Body, JsonCodec, size_of
from dagwire_server.api.rpc import status
from dagwire_server.api.rpc.service import Service
from dagwire_server.base.limits import Limits

type _Context = RequestContext[Any, Any]
ENGINE = engine_pb2.DESCRIPTOR.services_by_name["EngineService"]
_BOUND: ContextVar[Callable[[Any], Any]] = ContextVar("bound")


class ConnectApplication(ConnectASGIApplication[Service]):
    def __init__(self, service: Service, limits: Limits) -> None:
        super().__init__(
            service=service,
            desc=_service_descriptor(),
            interceptors=[_Binder(service)],
            read_max_bytes=limits.request_bytes,
            # It runs on the event loop, where the higher levels cost more than they save.
            compressions=[GzipCompression(level=1)],
            codecs=[BinaryCodec(limits), JsonCodec(limits)],
        )

    def _build_endpoints(self, service: Service) -> dict[str, Endpoint[Any, Any]]:
        """The library keeps this hook stable for services that use Google's protobuf classes."""
        return {f"{self.path}/{rpc.name}": _endpoint(rpc, service) for rpc in ENGINE.methods}


def _service_descriptor() -> DescService:
    """It only gives the service's name, since `_build_endpoints` gives the methods."""
    file = FileDescriptorProto(
        name=ENGINE.file.name,
        package=ENGINE.file.package,
        service=[ServiceDescriptorProto(name=ENGINE.name)],
    )
    descriptor = FileDescriptorSet(file=[file]).to_registry().service(ENGINE.full_name)
    assert descriptor
    return descriptor


class _Binder:
    """Checks the token. The library calls it before it reads the body."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def on_start(self, context: _Context) -> None:
        authorization = context.request_headers.get("authorization", "")
        with _translating_errors():
            _BOUND.set(await self._service.bind(authorization, context.method.name))

    async def on_end(self, _token: None, _context: _Context, _error: Exception | None) -> None:
        pass


def _endpoint(rpc: MethodDescriptor, service: Service) -> Any:
    method = MethodInfo(
        name=rpc.name,
        service_name=ENGINE.full_name,
        input=message_factory.GetMessageClass(rpc.input_type),
        output=message_factory.GetMessageClass(rpc.output_type),
        idempotency_level=IdempotencyLevel.UNKNOWN,
        stream_type=StreamType.SERVER_STREAM if rpc.server_streaming else StreamType.UNARY,
    )
    if rpc.server_streaming:
        return Endpoint.server_stream(method, partial(_stream, service))
    return Endpoint.unary(method, partial(_unary, service.requests))


async def _unary(requests: RequestBuffers, body: Body, context: _Context) -> bytes:
    async def handle() -> Any:
        return await _BOUND.get()(await body.read(context.method.input))

    with _translating_errors():
        response = await _with_memory(requests, body, handle)
        return await body.codec.write(response, context.method.output)


async def _stream(service: Service, body: Body, context: _Context) -> AsyncIterator[bytes]:
    # Without it, nginx holds events back until they fill its buffer.
    context.response_headers["x-accel-buffering"] = "no"
    with _translating_errors():
        read = partial(body.read, context.method.input)
        request = await _with_memory(service.requests, body, read)
        async with contextlib.aclosing(_BOUND.get()(request)) as responses:
            async for response in responses:
                write = partial(body.codec.write, response, context.method.output)
                yield await service.responses.send(size_of(response), write)


async def _with_memory(
    requests: RequestBuffers, body: Body, handle: Callable[[], Coroutine[Any, Any, Any]]
) -> Any:
    try:
        return await requests.serve(len(body.data), handle)
    finally:
        body.data.clear()  # A refusal's traceback would keep it until a collection.


def refusing(receive: Receive) -> Receive:
    """The same function, except that its refusals are ones that the library passes on."""

    async def translated() -> Mapping[str, Any]:
        with _translating_errors():
            return await receive()

    return translated


@contextlib.contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        code, message, details = status.translate(error)
        error.__traceback__ = error.__context__ = None  # Their frames hold the request.
        packed = [
            Packed(
                type_url=f"type.googleapis.com/{detail.DESCRIPTOR.full_name}",
                value=detail.SerializeToString(),
            )
            for detail in details
        ]
        raise ConnectError(Code[code.name], message, packed) from None
