"""The HTTP server's socket, under the same rules as gRPC's."""

import contextlib
import socket

from dagwire_server.api.listening import bind, uses_tls
from dagwire_server.api.options import ApiOptions
from dagwire_server.base.errors import StartupError

_PORT_OFFSET = 1000
"""The offset is not 1, because people pick the next port for a second server."""


def open_socket(options: ApiOptions, grpc_address: str) -> socket.socket:
    """Raises StartupError."""
    if not options.http:
        return _beside(grpc_address)
    if options.http.startswith("unix:"):
        raise StartupError(f"cannot serve HTTP on {options.http}: write HOST:PORT")
    uses_tls(options, options.http)
    bound = bind(options.http)
    bound.listen()
    return bound


def _beside(grpc_address: str) -> socket.socket:
    """Listens on the gRPC port plus the offset if that is free, and otherwise on any port."""
    if not grpc_address.startswith("unix:"):
        port = int(grpc_address.rpartition(":")[2]) + _PORT_OFFSET
        with contextlib.suppress(OSError, OverflowError):
            return socket.create_server(("127.0.0.1", port))
    return socket.create_server(("127.0.0.1", 0))
