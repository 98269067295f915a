"""What an operator decides."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dagwire_server.api.options import ApiOptions
from dagwire_server.nodes.policy import Policy


@dataclass(frozen=True, slots=True, kw_only=True)
class Config(ApiOptions):
    store: str
    """The path of a SQLite file, or a PostgreSQL URL."""
    blobs: str = ""
    """A folder or an s3:// URL for files and large values. By default they are in the store."""
    policy: Policy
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
    grace_seconds: float = 20
    retention_ms: float = 0
    """How long a run is kept after it has ended; 0 is for ever."""
    resume: bool = True
    """Whether to go on with the store's unfinished runs without being asked."""
