"""Takes a port for a server, or says why it cannot."""

import contextlib
import re
import socket

import grpc

from dagwire import local
from dagwire_server.api.options import ApiOptions
from dagwire_server.base.errors import StartupError

EXCLUSIVE_PORT = ("grpc.so_reuseport", 0)
"""Without this option, a second server would share the port in silence."""


def listen(
    server: grpc.aio.Server | grpc.Server,
    address: str,
    credentials: grpc.ServerCredentials | None = None,
) -> str:
    """Gives the address, with the port that was picked for 0."""
    on_network = not address.startswith("unix:")
    if on_network:
        # gRPC does not say why it cannot bind, and is content with one of a name's addresses.
        bind(address).close()
    try:
        if credentials:
            port = server.add_secure_port(address, credentials)
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        raise StartupError(f"cannot listen on {address}") from None
    return f"{address.rpartition(':')[0]}:{port}" if on_network else address


def uses_tls(options: ApiOptions, address: str) -> bool:
    """Raises StartupError if it should, and has no certificate."""
    _check_form(address)
    if options.tls_cert or options.tls_key or options.tls_client_ca:
        return True
    if not (options.plaintext or local.is_local(address)):
        raise StartupError(
            f"{address} can be reached from other machines, and the token would travel in "
            "the clear: give --tls-cert and --tls-key, or --plaintext"
        )
    return False


def bind(address: str) -> socket.socket:
    """A TCP socket that has yet to listen. Raises StartupError."""
    _check_form(address)
    host, _, port = address.rpartition(":")
    if int(port) >= 2**16:
        raise StartupError(f"cannot listen on {address}: the highest port is 65535")
    try:
        family, *_, target = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        with contextlib.ExitStack() as on_failure:
            bound = on_failure.enter_context(socket.socket(family))
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            bound.bind(target)
            on_failure.pop_all()
    except OSError as error:
        raise StartupError(f"cannot listen on {address}: {error.strerror}") from None
    return bound


def _check_form(address: str) -> None:
    if not re.fullmatch(r"unix:.*|.+:[0-9]{1,5}", address):
        raise StartupError(f"cannot listen on {address}: write HOST:PORT")
