"""Gathers the operator's secrets from the environment and from a folder."""

from collections.abc import Mapping
from pathlib import Path

from dagwire_server.base.errors import StartupError
from dagwire_server.base.limits import SHORTEST_SECRET_CHARS
from dagwire_server.base.text import decode_text


def read_secrets(folder: Path | None, variables: Mapping[str, str]) -> dict[str, str]:
    """A variable wins over a file of its name, and an empty value is no secret."""
    secrets = {}
    try:
        for path in sorted(folder.iterdir()) if folder else ():
            # Kubernetes keeps its own bookkeeping in a mounted folder, under names with dots.
            if path.is_file() and not path.name.startswith("."):
                text = decode_text(path.read_bytes(), errors="surrogateescape")
                secrets[path.name] = text.rstrip("\r\n")
    except OSError as error:
        raise StartupError(f"cannot read secrets from {error.filename}: {error.strerror}") from None
    secrets = {name: value for name, value in {**secrets, **variables}.items() if value}

    for name, value in secrets.items():
        if value != value.encode(errors="replace").decode():
            raise StartupError(f"the secret {name} is not UTF-8 text")
        if len(value.strip()) < SHORTEST_SECRET_CHARS:
            raise StartupError(
                f"the secret {name} has fewer than {SHORTEST_SECRET_CHARS} characters, "
                "and masking it would damage ordinary outputs"
            )
    return secrets
