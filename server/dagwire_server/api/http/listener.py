"""The HTTP server's socket and certificates, under the same rules as gRPC's."""

import contextlib
import socket
import ssl
from dataclasses import replace
from pathlib import Path

from dagwire_server.api.listening import check_can_bind
from dagwire_server.api.server import credentials_for
from dagwire_server.api.tls import CertificateFiles
from dagwire_server.config import Config
from dagwire_server.errors import StartupError

_PORT_OFFSET = 1000
"""Not 1: the next port is the one that a person picks for a second server."""


def open_socket(config: Config, grpc_address: str) -> socket.socket:
    """Raises StartupError."""
    if not config.http:
        return _beside(grpc_address)
    if config.http.startswith("unix:"):
        raise StartupError(f"cannot serve HTTP on {config.http}: write HOST:PORT")
    credentials_for(replace(config, listen=config.http))
    check_can_bind(config.http)
    host, _, port = config.http.rpartition(":")
    family, *_, target = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
    return socket.create_server(target, family=family, dualstack_ipv6=family == socket.AF_INET6)


def _beside(grpc_address: str) -> socket.socket:
    """A port that can be foreseen if it is free, and any other if it is not."""
    if not grpc_address.startswith("unix:"):
        port = int(grpc_address.rpartition(":")[2]) + _PORT_OFFSET
        with contextlib.suppress(OSError, OverflowError):
            return socket.create_server(("127.0.0.1", port))
    return socket.create_server(("127.0.0.1", 0))


class Certificates:
    """Each handshake takes what the files then hold, if that can be used."""

    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        self._cert, self._key, self._client_ca = cert, key, client_ca
        self._files = CertificateFiles(cert, key, client_ca)
        self._files.load()
        self.context = self._load()
        self.context.sni_callback = self._renew

    def _renew(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        if self._files.reload():
            self.context = self._load()
        connection.context = self.context

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._cert, self._key, password="")
        if self._client_ca:
            context.load_verify_locations(self._client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
            # A resumed session would outlive the removal of its client's authority.
            context.num_tickets = 0
            context.options |= ssl.OP_NO_TICKET
        return context
