"""What plans may touch."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """The defaults are a server's."""

    workspace: Path
    allow_shell: bool = False
    allowed_commands: tuple[str, ...] = ()
    """If any are named, `shell` may run these and nothing else."""
    allowed_hosts: tuple[str, ...] = ()
    """Hosts and networks that may be reached although they are not public; `*` is all."""
    proxy: str = field(default="", repr=False)
    """The URL of the proxy that carries `http` nodes' requests. It may hold a password."""
    hidden: tuple[Path, ...] = ()
    """The server's own files and folders, which stay out of reach even inside the workspace."""
