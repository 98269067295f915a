"""Where the server is, and how to speak to it safely."""

import os
import ssl
from pathlib import Path

import grpc

from dagwire import local
from dagwire.errors import AuthenticationError, InvalidRequestError

type File = str | os.PathLike[str]

_CHANNEL_OPTIONS = (
    # A server that restarts is found again within a second.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # Despite its name, this is how long one attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", 5_000),
    # A new client does not inherit the backoff of another.
    ("grpc.use_local_subchannel_pool", 1),
    # A call may be silent for days; only pings show that its server has gone.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
    # The SDK resends by itself, and gRPC's own retries and statistics cost time on every call.
    ("grpc.enable_retries", 0),
    ("grpc.enable_channelz", 0),
)


class Endpoint:
    def __init__(
        self,
        address: str | None,
        token: str | None,
        tls: bool | None,
        ca_file: File | None,
        cert_file: File | None = None,
        key_file: File | None = None,
    ) -> None:
        for name, file in ("ca_file", ca_file), ("cert_file", cert_file):
            if file is not None and tls is False:
                raise ValueError(f"{name} needs TLS, which tls=False turns off")
        self.address = address or os.environ.get("DAGWIRE_SERVER") or local.DEFAULT_ADDRESS
        if self.address.startswith(("http://", "https://")):
            raise InvalidRequestError(
                "write the server as HOST:PORT, not as a URL", "INVALID_REQUEST"
            )
        self._is_local = local.is_local(self.address)
        self._token = (os.environ.get("DAGWIRE_TOKEN") or None) if token is None else token
        self.files = [
            None if file is None else Path(file) for file in (ca_file, key_file, cert_file)
        ]
        """In the order that gRPC takes them."""
        self._tls = (any(self.files) or not self._is_local) if tls is None else tls
        self._read_files()  # A wrong path is refused here, and not by the first call.
        if cert_file is not None or key_file is not None:
            _check_identity(cert_file, key_file)

    def open_channel(self, *more_options: tuple[str, int]) -> grpc.aio.Channel:
        """With the certificates as they are now, since they may have been renewed."""
        # A proxy from the environment would carry local traffic, and its token, off the machine.
        proxy = ("grpc.enable_http_proxy", int(not self._is_local))
        options = [*_CHANNEL_OPTIONS, proxy, *more_options]
        if not self._tls:
            return grpc.aio.insecure_channel(self.address, options)
        credentials = grpc.ssl_channel_credentials(*self._read_files())
        return grpc.aio.secure_channel(self.address, credentials, options)

    def read_credentials(self) -> grpc.aio.Metadata:
        token = (self._local_token() if self._token is None else self._token).strip()
        if not token:
            return grpc.aio.Metadata()
        if not (token.isascii() and token.isprintable()):
            raise AuthenticationError("a token must be printable ASCII", "UNAUTHENTICATED")
        return grpc.aio.Metadata(("authorization", f"Bearer {token}"))

    def _read_files(self) -> list[bytes | None]:
        return [file.read_bytes() if file else None for file in self.files]

    def _local_token(self) -> str:
        try:
            return local.token_file().read_text(errors="replace") if self._is_local else ""
        except OSError:
            return ""  # The server's refusal says what is missing.


def _check_identity(cert_file: File | None, key_file: File | None) -> None:
    """gRPC would only say that it cannot connect."""
    if cert_file is None or key_file is None:
        message = "a client certificate and its key must be given together"
        raise InvalidRequestError(message, "INVALID_REQUEST")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(cert_file, key_file, password="")
    except ssl.SSLError:
        message = f"{cert_file} and {key_file} are not a PEM certificate and its unencrypted key"
        raise InvalidRequestError(message, "INVALID_REQUEST") from None
