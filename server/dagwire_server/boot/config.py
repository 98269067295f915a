"""What an operator decides."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dagwire.local import DEFAULT_ADDRESS
from dagwire_server.base.limits import Limits
from dagwire_server.nodes.policy import Policy


@dataclass(frozen=True, slots=True, kw_only=True)
class Config:
    store: str
    """The path of a SQLite file, or a PostgreSQL URL."""
    policy: Policy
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
    plugins: tuple[str, ...] = ()
    delegated: tuple[str, ...] = ()
    """Built-in types that workers run in the server's place."""
    services: Path | None = None
    """A TOML file that names the model providers and the MCP servers."""
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets_folder: Path | None = None
    namespaces_folder: Path | None = None
    """A folder for each namespace but the default one, with its secrets and its services."""
    namespace_workspaces: Path | None = None
    """Where their workspaces are made. By default, beside the default namespace's."""
    limits: Limits = field(default_factory=Limits)
    grace_seconds: float = 20
    retention_ms: float = 0
    """How long a run is kept after it has ended; 0 is for ever."""
    resume: bool = True
    """Whether to go on with the store's unfinished runs without being asked."""
