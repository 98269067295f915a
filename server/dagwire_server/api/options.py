"""What an operator decides about the ports."""

from dataclasses import dataclass, field
from pathlib import Path

from dagwire.local import DEFAULT_ADDRESS
from dagwire_server.base.limits import Limits


@dataclass(frozen=True, slots=True, kw_only=True)
class ApiOptions:
    listen: str = DEFAULT_ADDRESS
    http: str | None = None
    """Where to serve HTTP: "" chooses an address on loopback, and None serves none."""
    health: str | None = None
    """Where to serve health checks alone, without TLS."""
    token: str = field(default="", repr=False)
    """If empty, the one in the user's token file, which is made when it is first needed."""
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    """If given, every client needs a certificate that one of these authorities has signed."""
    plaintext: bool = False
    limits: Limits = field(default_factory=Limits)
