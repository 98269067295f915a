"""The gRPC server: the engine's service, health checks and reflection, behind the token."""

import asyncio
import re
import socket
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from dagwire import local
from dagwire_server.api import status
from dagwire_server.api.auth import TokenGuard
from dagwire_server.api.service import SERVICES, Service
from dagwire_server.config import Config
from dagwire_server.errors import StartupError
from dagwire_server.limits import MIB

_SERVICE_NAMES = [described.full_name for described in SERVICES]
_READINESS_NAMES = ("", "readiness", *_SERVICE_NAMES)
_CLOSING_SECONDS = 1


class GrpcServer:
    def __init__(self, config: Config, token: str) -> None:
        """Takes the port, so that a clash is found before any run is resumed."""
        limits = config.limits
        request_bytes = min(limits.document_bytes + limits.value_bytes + MIB, 2**31 - 1)
        self._server = grpc.aio.server(
            interceptors=[TokenGuard(token)],
            options=[
                # Otherwise a second server would share the port in silence.
                ("grpc.so_reuseport", 0),
                # Nothing reads these statistics, and keeping them costs every call.
                ("grpc.enable_channelz", 0),
                ("grpc.max_receive_message_length", request_bytes),
                # Clients may ping an idle watch, and one that has vanished is let go.
                ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
                ("grpc.keepalive_permit_without_calls", 1),
                ("grpc.keepalive_time_ms", 300_000),
                # By default gRPC drops calls at random once 1,000 are waiting to be picked up.
                ("grpc.server.max_pending_requests", 100_000),
                ("grpc.server.max_pending_requests_hard_limit", 100_000),
            ],
        )
        self._health = health.aio.HealthServicer()
        self._health_updates: set[asyncio.Task[None]] = set()
        self.address = self._listen(config)

    async def start(self, service: Service) -> None:
        for described in SERVICES:
            handlers = {rpc.name: _handler(service, rpc) for rpc in described.methods}
            self._server.add_registered_method_handlers(described.full_name, handlers)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = [*_SERVICE_NAMES, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self._server)
        for name in ("liveness", *_READINESS_NAMES):
            await self._health.set(name, health_pb2.HealthCheckResponse.SERVING)
        service.engine.on_readiness = self._set_readiness
        await self._server.start()

    async def stop(self) -> None:
        await self._server.stop(_CLOSING_SECONDS)

    def _set_readiness(self, ready: bool) -> None:
        response = health_pb2.HealthCheckResponse
        for name in _READINESS_NAMES:
            update = self._health.set(name, response.SERVING if ready else response.NOT_SERVING)
            self._health_updates.add(task := asyncio.create_task(update))
            task.add_done_callback(self._health_updates.discard)

    def _listen(self, config: Config) -> str:
        address = config.listen
        credentials = _credentials(config)
        on_network = not address.startswith("unix:")
        if on_network and not re.fullmatch(r".+:[0-9]{1,5}", address):
            raise StartupError(f"cannot listen on {address}: write HOST:PORT")
        if not (credentials or config.plaintext or local.is_local(address)):
            raise StartupError(
                f"{address} can be reached from other machines, and the token would travel in the "
                "clear: give --tls-cert and --tls-key, or --plaintext"
            )
        if on_network:
            _check_can_bind(address)
        try:
            if credentials:
                port = self._server.add_secure_port(address, credentials)
            else:
                port = self._server.add_insecure_port(address)
        except RuntimeError:
            raise StartupError(f"cannot listen on {address}") from None
        return f"{address.rpartition(':')[0]}:{port}" if on_network else address


def _handler(service: Service, rpc: MethodDescriptor) -> "grpc.RpcMethodHandler[Any, Any]":
    method = service.methods[rpc.name]
    parse = message_factory.GetMessageClass(rpc.input_type).FromString
    serialise = message_factory.GetMessageClass(rpc.output_type).SerializeToString
    if rpc.client_streaming:
        return grpc.stream_stream_rpc_method_handler(status.streaming(method), parse, serialise)
    if not rpc.server_streaming:
        return grpc.unary_unary_rpc_method_handler(status.unary(method), parse, serialise)
    # Events are serialised once, when they are stored.
    return grpc.unary_stream_rpc_method_handler(
        status.streaming(method), parse, None if rpc.name == "WatchEvents" else serialise
    )


def _credentials(config: Config) -> grpc.ServerCredentials | None:
    if not (config.tls_cert or config.tls_key):
        return None
    if not (config.tls_cert and config.tls_key):
        raise StartupError("give both --tls-cert and --tls-key")

    import ssl

    try:
        # gRPC would only say that it cannot bind.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(config.tls_cert, config.tls_key, "")
    except OSError as error:
        files = f"{config.tls_cert} and {config.tls_key}"
        raise StartupError(f"cannot use {files} for TLS: {error.strerror}") from None
    return grpc.ssl_server_credentials(
        [(config.tls_key.read_bytes(), config.tls_cert.read_bytes())]
    )


def _check_can_bind(address: str) -> None:
    """gRPC does not say why it cannot bind, and is content with one of a name's addresses."""
    host, _, port = address.rpartition(":")
    if int(port) >= 2**16:
        raise StartupError(f"cannot listen on {address}: the highest port is 65535")
    try:
        family, *_, target = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(target)
    except OSError as error:
        raise StartupError(f"cannot listen on {address}: {error.strerror}") from None
