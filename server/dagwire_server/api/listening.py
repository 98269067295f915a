"""Takes a port for a gRPC server, or says why it cannot."""

import re
import socket

import grpc

from dagwire_server.errors import StartupError

EXCLUSIVE_PORT = ("grpc.so_reuseport", 0)
"""Without this option, a second server would share the port in silence."""


def listen(
    server: grpc.aio.Server, address: str, credentials: grpc.ServerCredentials | None = None
) -> str:
    """Gives the address, with the port that was picked for 0."""
    on_network = not address.startswith("unix:")
    if on_network:
        check_can_bind(address)
    try:
        if credentials:
            port = server.add_secure_port(address, credentials)
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        raise StartupError(f"cannot listen on {address}") from None
    return f"{address.rpartition(':')[0]}:{port}" if on_network else address


def check_form(address: str) -> None:
    if not re.fullmatch(r"unix:.*|.+:[0-9]{1,5}", address):
        raise StartupError(f"cannot listen on {address}: write HOST:PORT")


def check_can_bind(address: str) -> None:
    """gRPC does not say why it cannot bind, and is content with one of a name's addresses."""
    check_form(address)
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
