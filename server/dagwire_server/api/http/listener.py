"""The HTTP server's socket, under the same rules as gRPC's."""

import contextlib
import socket

from dagwire_server.api.listening import bind, uses_tls
from dagwire_server.base.errors import StartupError
from dagwire_server.boot.config import Config

_PORT_OFFSET = 1000
"""Not 1: the next port is the one that a person picks for a second server."""


def open_socket(config: Config, grpc_address: str) -> socket.socket:
    """Raises StartupError."""
    if not config.http:
        return _beside(grpc_address)
    if config.http.startswith("unix:"):
        raise StartupError(f"cannot serve HTTP on {config.http}: write HOST:PORT")
    uses_tls(config, config.http)
    bound = bind(config.http)
    bound.listen()
    return bound


def _beside(grpc_address: str) -> socket.socket:
    """A port that can be foreseen if it is free, and any other if it is not."""
    if not grpc_address.startswith("unix:"):
        port = int(grpc_address.rpartition(":")[2]) + _PORT_OFFSET
        with contextlib.suppress(OSError, OverflowError):
            return socket.create_server(("127.0.0.1", port))
    return socket.create_server(("127.0.0.1", 0))
