"""The server's certificates, which follow their files."""

import logging
import ssl
import threading
from typing import Any, cast

import grpc

from dagwire_server.api.options import ApiOptions
from dagwire_server.base.errors import StartupError

logger = logging.getLogger(__name__)


def credentials(options: ApiOptions) -> grpc.ServerCredentials:
    """Raises StartupError."""
    files = _Files(options)
    # gRPC's stubs do not know that None means no change.
    first, reload = cast(Any, (files.load(), files.reload))
    return grpc.dynamic_ssl_server_credentials(
        first, reload, require_client_authentication=bool(options.tls_client_ca)
    )


def http_context(options: ApiOptions) -> ssl.SSLContext:
    """Raises StartupError."""
    files = _Files(options)

    def renew(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        files.reload()
        connection.context = files.context

    files.load()
    files.context.sni_callback = renew
    return files.context


class _Files:
    context: ssl.SSLContext

    def __init__(self, options: ApiOptions) -> None:
        if not (options.tls_cert and options.tls_key):
            raise StartupError("TLS needs both --tls-cert and --tls-key")
        self._cert, self._key = options.tls_cert, options.tls_key
        self._client_ca = options.tls_client_ca
        self._paths = [path for path in (self._cert, self._key, self._client_ca) if path]
        self._in_use: list[bytes] = []
        self._problem = ""
        self._lock = threading.Lock()

    def load(self) -> grpc.ServerCertificateConfiguration | None:
        """Gives None if nothing has changed. Raises StartupError."""
        try:
            if (contents := self._read()) == self._in_use:
                return None
            # For HTTP, and because gRPC would not say what is wrong with them.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self._cert, self._key, password="")
            if self._client_ca:
                context.load_verify_locations(self._client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
                # A resumed session would outlive the removal of its client's authority. Only
                # TLS 1.3 can be kept from resuming. gRPC forgets its sessions with each reload.
                context.minimum_version = ssl.TLSVersion.TLSv1_3
                context.num_tickets = 0
            # `ssl` takes only paths, so the files may have changed before it read them.
            if contents != self._read():
                raise OSError(0, "they are being written")
        except OSError as error:
            names = ", ".join(map(str, self._paths))
            raise StartupError(f"cannot use {names} for TLS: {error.strerror}") from None
        self.context = context
        self._in_use = cert, key, *client_ca = contents
        return grpc.ssl_server_certificate_configuration([(key, cert)], *client_ca)

    def reload(self) -> grpc.ServerCertificateConfiguration | None:
        """Called before each handshake, by gRPC's own threads too. None keeps what they have."""
        with self._lock:
            try:
                configuration = self.load()
            except StartupError as error:
                if self._problem != (problem := str(error)):
                    self._problem = problem
                    logger.warning("keeping the last certificates", extra={"error": problem})
                return None
            self._problem = ""
            if configuration:
                logger.info("reloaded the certificates")
            return configuration

    def _read(self) -> list[bytes]:
        return [path.read_bytes() for path in self._paths]
