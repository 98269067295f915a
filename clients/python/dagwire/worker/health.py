"""A worker's health port. It speaks grpc.health.v1, as the server's does."""

import contextlib
import logging
import re
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc
from google.protobuf.wrappers_pb2 import Int32Value, StringValue

from dagwire.execution.errors import SetupError

logger = logging.getLogger(__name__)

_SERVING, _NOT_SERVING = 1, 2
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # A second worker would otherwise share the port in silence.
    ("grpc.max_receive_message_length", 1024),
)


@contextlib.asynccontextmanager
async def health_port(address: str, is_ready: Callable[[], bool]) -> AsyncIterator[None]:
    """Answer without TLS or a token, as Kubernetes' probes ask. Raises `SetupError`."""

    # On the wire these wrappers are the protocol's messages, which saves the SDK a dependency.
    async def check(
        service: StringValue, context: grpc.aio.ServicerContext[Any, Any]
    ) -> Int32Value:
        if service.value not in ("", "readiness", "liveness"):
            await context.abort(grpc.StatusCode.NOT_FOUND, "ask for liveness or readiness")
        is_serving = service.value == "liveness" or is_ready()
        return Int32Value(value=_SERVING if is_serving else _NOT_SERVING)

    host, _, port = address.rpartition(":")
    if not (host and re.fullmatch("[0-9]{1,5}", port) and int(port) < 2**16):
        raise SetupError(f"write the health port as HOST:PORT, not as {address!r}")
    handler: grpc.RpcMethodHandler[StringValue, Int32Value] = grpc.unary_unary_rpc_method_handler(
        check, StringValue.FromString, Int32Value.SerializeToString
    )
    health = grpc.method_handlers_generic_handler("grpc.health.v1.Health", {"Check": handler})
    server = grpc.aio.server(handlers=[health], options=_OPTIONS)
    try:
        taken = server.add_insecure_port(address)
    except RuntimeError:
        raise SetupError(f"cannot listen on {address} for health checks") from None
    await server.start()
    logger.info("answering health checks", extra={"address": f"{host}:{taken}"})
    try:
        yield
    finally:
        await server.stop(None)
