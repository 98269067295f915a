"""Which engine a command talks to: a server, or one of its own in this process."""

import dataclasses
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import dagwire
from dagwire_cli import terminal
from dagwire_cli.exits import UsageError
from dagwire_cli.options import Plugins, parse_pairs, setting
from dagwire_server.config import Config, Policy
from dagwire_server.limits import Limits

_SECRET_PREFIX = "DAGWIRE_SECRET_"


@dataclasses.dataclass(frozen=True)
class Remote:
    """How to reach a server. Its token is never a flag, since other users can read those."""

    server: Annotated[str | None, setting("server", "HOST:PORT", "The server's address.")] = None
    tls_ca: Annotated[
        Path | None, setting("tls-ca", "FILE", "Use TLS, and trust these certificates.")
    ] = None
    plaintext: Annotated[
        bool, setting("plaintext", None, "Use no TLS, although the server is not local.")
    ] = False

    def client(self) -> "dagwire.AsyncClient":
        if self.plaintext and self.tls_ca:
            raise UsageError("--plaintext and --tls-ca exclude each other")
        tls = False if self.plaintext else None
        return dagwire.AsyncClient(self.server, tls=tls, ca_file=self.tls_ca)


@dataclasses.dataclass(frozen=True)
class EngineOptions:
    """What `serve` and an embedded engine share."""

    context: typer.Context
    workspace: Annotated[
        Path | None, setting("workspace", "FOLDER", "The folder that nodes work in.")
    ] = None
    plugin: Plugins = None
    secrets_folder: Annotated[
        Path | None, setting("secrets-folder", "FOLDER", "A folder with one file per secret.")
    ] = None
    limit: Annotated[
        list[str] | None, setting("limit", "NAME=VALUE", "Change a limit. Repeatable.")
    ] = None

    def config(self, store: Path, policy: Policy, **settings: Any) -> Config:
        return Config(
            store=store,
            policy=policy,
            plugins=listed(self.context, "plugin"),
            secrets={
                name.removeprefix(_SECRET_PREFIX): value
                for name, value in os.environ.items()
                if name.startswith(_SECRET_PREFIX)
            },
            secrets_folder=self.secrets_folder,
            limits=_parse_limits(listed(self.context, "limit")),
            **settings,
        )


def listed(context: typer.Context, name: str) -> tuple[str, ...]:
    """The values of a repeatable option. Its variable separates them by commas or spaces."""
    values = tuple(context.params[name] or ())
    if _is_flag(context, name):
        return values
    return tuple(part for value in values for part in value.split(",") if part)


def personal_policy(workspace: Path | None) -> Policy:
    """People who run their own files, as with make, may do whatever they could do by hand."""
    return Policy(
        workspace=(workspace or Path()).absolute(), allow_shell=True, allowed_hosts=("*",)
    )


@asynccontextmanager
async def connect(
    remote: Remote, options: EngineOptions, store: Path | None = None
) -> AsyncIterator["dagwire.AsyncClient"]:
    """A client of the server, if one is named, and otherwise of an embedded engine."""
    async with AsyncExitStack() as stack:
        if remote.server:
            _refuse_engine_flags(options.context, remote.server)
            yield await stack.enter_async_context(remote.client())
            return

        terminal.claim_stdout()
        from dagwire_server.app import embedded

        if store is None:
            store = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dagwire-")), "db")
        config = options.config(store, personal_policy(options.workspace))
        server = await stack.enter_async_context(embedded(config))
        client = dagwire.AsyncClient(server.address, token=server.token)
        yield await stack.enter_async_context(client)


def _is_flag(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


def _refuse_engine_flags(context: typer.Context, server: str) -> None:
    """Their variables are let through: those may be there for the server itself."""
    for name in ("store", "workspace", "plugin", "secrets_folder", "limit"):
        if _is_flag(context, name):
            raise UsageError(
                f"--{name.replace('_', '-')} sets up an embedded engine, but the server at "
                f"{server} is named too; give it to `dagwire serve` instead"
            )


def _parse_limits(pairs: tuple[str, ...]) -> Limits:
    names = [field.name for field in dataclasses.fields(Limits)]
    limits = {}
    for name, value in parse_pairs("--limit", list(pairs)).items():
        if name not in names:
            raise UsageError(f'unknown limit: "{name}" (available: {", ".join(names)})')
        try:
            limits[name] = int(value)
        except ValueError:
            limits[name] = 0
        if limits[name] <= 0:
            raise UsageError(f'the limit {name} must be a positive whole number, not "{value}"')
    return Limits(**limits)
