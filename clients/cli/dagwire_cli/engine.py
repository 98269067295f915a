"""Which engine a command talks to: a server, or one of its own in this process."""

import dataclasses
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import typer

import dagwire
from dagwire_cli import terminal
from dagwire_cli.exits import UsageError
from dagwire_cli.options import Plan, Plugins, parse_pairs, setting
from dagwire_cli.temporary_store import TemporaryStore
from dagwire_server.base.limits import Limits
from dagwire_server.boot.config import Config
from dagwire_server.nodes.policy import Policy

if TYPE_CHECKING:
    from dagwire.endpoint import Endpoint

_SECRET_PREFIX = "DAGWIRE_SECRET_"
_ENGINE_FLAGS = (
    *("store", "blobs", "workspace", "plugin", "secrets_folder", "services", "limit"),
    *("allow_shell", "allow_host", "proxy"),
)

StoreFlag = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Use this SQLite file, with an embedded engine.")
]
"""This flag ignores DAGWIRE_STORE, which may name a file that a running server has locked."""
Workspace = Annotated[Path | None, setting("workspace", "FOLDER", "The folder that nodes work in.")]
LimitFlags = Annotated[
    list[str] | None, setting("limit", "NAME=VALUE", "Change a limit. Repeatable.")
]


@dataclasses.dataclass(frozen=True)
class Remote:
    """How to reach a server. Its token is never a flag, since other users can read those."""

    server: Annotated[str | None, setting("server", "HOST:PORT", "The server's address.")] = None
    tls_ca: Annotated[
        Path | None, setting("tls-ca", "FILE", "Use TLS, and trust these certificates.")
    ] = None
    client_cert: Annotated[
        Path | None, setting("client-cert", "FILE", "For mutual TLS: your certificate, as PEM.")
    ] = None
    client_key: Annotated[
        Path | None, setting("client-key", "FILE", "Its private key, as PEM.")
    ] = None
    plaintext: Annotated[
        bool, setting("plaintext", None, "Use no TLS, although the server is not local.")
    ] = False

    def client(self) -> dagwire.AsyncClient:
        return dagwire.AsyncClient(self.server, **self._security())

    def endpoint(self) -> Endpoint:
        from dagwire.endpoint import Endpoint

        return Endpoint(self.server, token=None, **self._security())

    def flags(self) -> list[str]:
        return [
            *_flag("server", self.server),
            *_flag("tls-ca", self.tls_ca),
            *_flag("client-cert", self.client_cert),
            *_flag("client-key", self.client_key),
            *(["--plaintext"] if self.plaintext else []),
        ]

    def _security(self) -> dict[str, Any]:
        for flag, file in ("--tls-ca", self.tls_ca), ("--client-cert", self.client_cert):
            if self.plaintext and file:
                raise UsageError(f"--plaintext and {flag} exclude each other")
        return {
            "tls": False if self.plaintext else None,
            "ca_file": self.tls_ca,
            "cert_file": self.client_cert,
            "key_file": self.client_key,
        }


@dataclasses.dataclass(frozen=True)
class EngineOptions:
    """What `serve` and an embedded engine share."""

    context: typer.Context
    blobs: Annotated[
        str | None,
        setting("blobs", "FOLDER|URL", "Keep files in a folder, or in s3://BUCKET/PREFIX."),
    ] = None
    workspace: Workspace = None
    plugin: Plugins = None
    secrets_folder: Annotated[
        Path | None, setting("secrets-folder", "FOLDER", "A folder with one file per secret.")
    ] = None
    services: Annotated[
        Path | None, setting("services", "FILE", "Model providers and MCP servers, in TOML.")
    ] = None
    proxy: Annotated[
        str | None, setting("proxy", "URL", "Send the requests of `http` nodes through this proxy.")
    ] = None
    limit: LimitFlags = None

    def blobs_flag(self) -> str:
        """An embedded engine ignores DAGWIRE_BLOBS, which is meant for a server's store."""
        if not _is_flag(self.context, "blobs"):
            return ""
        if not self.context.params.get("store"):
            raise UsageError(
                "--blobs needs --store, since a temporary store would leave them behind"
            )
        from dagwire_server.store.blobs.locations import parse_location

        return parse_location(self.blobs or "")

    def config(self, store: Path | str, policy: Policy, **settings: Any) -> Config:
        if "blobs" not in settings:
            settings["blobs"] = self.blobs_flag()
        return Config(
            store=str(store),
            policy=dataclasses.replace(policy, proxy=self.proxy or ""),
            plugins=listed(self.context, "plugin"),
            secrets={
                name.removeprefix(_SECRET_PREFIX): value
                for name, value in os.environ.items()
                if name.startswith(_SECRET_PREFIX)
            },
            secrets_folder=self.secrets_folder,
            services=self.services,
            limits=parse_limits(listed(self.context, "limit")),
            **settings,
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Target:
    """A server, or, if there is a store and no server is named, an embedded engine."""

    remote: Remote
    store: StoreFlag = None
    options: EngineOptions

    @classmethod
    def of_plan(
        cls,
        plan: Plan,
        remote: Remote,
        store: Path | None,
        options: EngineOptions,
        temporary: TemporaryStore,
    ) -> Self:
        """A file needs no server, while a template is never in a new store."""
        default = temporary.path if plan.template is None else None
        return cls(remote=remote, store=store or default, options=options)

    @property
    def is_embedded(self) -> bool:
        return self.store is not None and not self.remote.server

    @asynccontextmanager
    async def connect(self, *, create: bool = False) -> AsyncIterator[dagwire.AsyncClient]:
        """A store that does not exist is taken for a typo, unless the command may `create` it."""
        if not (self.store and self.is_embedded):
            self._refuse_engine_flags()
            async with self.remote.client() as client:
                yield client
            return

        if not (create or self.store.exists()):
            from dagwire_server.store.opening import check_is_path

            check_is_path(str(self.store))
            raise UsageError(f"there is no store at {self.store}")
        terminal.claim_stdout()
        from dagwire_server.boot.app import embedded

        config = self.options.config(self.store, self._policy())
        async with (
            embedded(config) as server,
            dagwire.AsyncClient(server.address, token=server.token) as client,
        ):
            yield client

    def flags(self) -> list[str]:
        """Give the flags with which a later command reaches this engine, with its settings."""
        if not self.is_embedded:
            return self.remote.flags()
        options = self.options
        plugins = listed(options.context, "plugin")
        return [
            *_flag("store", self.store),
            *_flag("blobs", options.blobs_flag()),
            *_flag("workspace", self._policy().workspace),
            *_flag("plugin", *(Path(each) if each.endswith(".py") else each for each in plugins)),
            *_flag("secrets-folder", options.secrets_folder),
            *_flag("services", options.services),
            # A variable may be there to keep a password off the screen.
            *_flag("proxy", options.proxy if _is_flag(options.context, "proxy") else None),
            *_flag("limit", *listed(options.context, "limit")),
        ]

    def save_policy(self, run_id: str) -> None:
        """Record the policy of a run that an embedded engine has just started."""
        from dagwire_server.boot.saved_policies import save_policy

        if self.store and self.is_embedded:
            save_policy(self.store, self._policy(), run_id)

    def _policy(self) -> Policy:
        """A command that names a run gives it the policy that it was started under."""
        from dagwire_server.boot.saved_policies import saved_policy

        workspace, run_id = self.options.workspace, self.options.context.params.get("run_id")
        if not (self.store and run_id and (saved := saved_policy(self.store, run_id))):
            return personal_policy(workspace)
        return dataclasses.replace(saved, workspace=workspace.absolute()) if workspace else saved

    def _refuse_engine_flags(self) -> None:
        """Only flags are refused, since the variables may be set for the server itself."""
        server = self.remote.server
        problem = (
            f"but the server at {server} is named too; give it to `dagwire serve` instead, "
            "or name no server"
            if server
            else "which needs --store here"
        )
        for name in _ENGINE_FLAGS:
            if _is_flag(self.options.context, name):
                flag = f"--{name.replace('_', '-')}"
                raise UsageError(f"{flag} sets up an embedded engine, {problem}")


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


def _flag(name: str, *values: Path | str | None) -> list[str]:
    given = (value.absolute() if isinstance(value, Path) else value for value in values if value)
    return [word for value in given for word in (f"--{name}", str(value))]


def _is_flag(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


def parse_limits(pairs: tuple[str, ...]) -> Limits:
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
    if "running_nodes" in limits:  # Whoever bounds the running nodes means the calls among them.
        limits.setdefault("network_calls", limits["running_nodes"])
    return Limits(**limits)
