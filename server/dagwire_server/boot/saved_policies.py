"""The policy that a SQLite store's runs were started under, in a file beside the store.

A later command goes on with a run in the same workspace, and allows it no more than it had.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import msgspec

from dagwire_server.base.errors import StartupError
from dagwire_server.nodes.policy import Policy
from dagwire_server.store.sqlite.file import policies_file

_ANY_RUN = ""


@dataclass(frozen=True, slots=True)
class _Saved:
    workspace: bytes
    allow_shell: bool
    allowed_commands: tuple[str, ...]
    allowed_hosts: tuple[str, ...]


def save_policy(store: Path, policy: Policy, run_id: str = _ANY_RUN) -> None:
    """A policy without a run is the server's, and holds for runs that have none of their own.

    Only the holder of the store's lock may call this. Raises StartupError.
    """
    saved = _read(store)
    new = _Saved(
        bytes(policy.workspace), policy.allow_shell, policy.allowed_commands, policy.allowed_hosts
    )
    if saved.get(run_id) == new:
        return
    file = policies_file(store)
    draft = file.with_name(f"{file.name}.new")
    try:
        draft.touch(mode=0o600)
        with draft.open("wb") as stream:
            stream.write(msgspec.json.encode(saved | {run_id: new}))
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    except OSError as error:
        raise StartupError(f"cannot write {file}: {error.strerror}") from None


def saved_policy(store: Path, run_id: str) -> Policy | None:
    """Raises StartupError."""
    saved = _read(store)
    if not (found := saved.get(run_id) or saved.get(_ANY_RUN)):
        return None
    return Policy(
        workspace=Path(os.fsdecode(found.workspace)),
        allow_shell=found.allow_shell,
        allowed_commands=found.allowed_commands,
        allowed_hosts=found.allowed_hosts,
    )


def _read(store: Path) -> dict[str, _Saved]:
    file = policies_file(store)
    try:
        return msgspec.json.decode(file.read_bytes(), type=dict[str, _Saved])
    except FileNotFoundError:
        return {}
    except (OSError, msgspec.DecodeError) as error:
        raise StartupError(f"cannot read {file}: {error}") from None
