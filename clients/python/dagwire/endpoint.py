"""Where the server is, and how to speak to it safely."""

import os
from pathlib import Path

import grpc

from dagwire import local
from dagwire.errors import AuthenticationError, InvalidRequestError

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
        ca_file: str | os.PathLike[str] | None,
    ) -> None:
        if ca_file is not None and tls is False:
            raise ValueError("ca_file needs TLS, which tls=False turns off")
        self.address = address or os.environ.get("DAGWIRE_SERVER") or local.DEFAULT_ADDRESS
        if self.address.startswith(("http://", "https://")):
            raise InvalidRequestError(
                "write the server as HOST:PORT, not as a URL", "INVALID_REQUEST"
            )
        self._is_local = local.is_local(self.address)
        self._token = (os.environ.get("DAGWIRE_TOKEN") or None) if token is None else token
        self._tls = (ca_file is not None or not self._is_local) if tls is None else tls
        self._roots = None if ca_file is None else Path(ca_file).read_bytes()

    def open_channel(self) -> grpc.aio.Channel:
        # A proxy from the environment would carry local traffic, and its token, off the machine.
        options = [*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", int(not self._is_local))]
        if not self._tls:
            return grpc.aio.insecure_channel(self.address, options)
        credentials = grpc.ssl_channel_credentials(self._roots)
        return grpc.aio.secure_channel(self.address, credentials, options)

    def read_credentials(self) -> grpc.aio.Metadata:
        token = (self._local_token() if self._token is None else self._token).strip()
        if not token:
            return grpc.aio.Metadata()
        if not (token.isascii() and token.isprintable()):
            raise AuthenticationError("a token must be printable ASCII", "UNAUTHENTICATED")
        return grpc.aio.Metadata(("authorization", f"Bearer {token}"))

    def _local_token(self) -> str:
        try:
            return local.token_file().read_text(errors="replace") if self._is_local else ""
        except OSError:
            return ""  # The server's refusal says what is missing.
