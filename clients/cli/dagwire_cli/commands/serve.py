"""The command that runs a server."""

import os
from pathlib import Path
from typing import Annotated

import msgspec

from dagwire.local import DEFAULT_ADDRESS
from dagwire_cli.commands.stores import default_store
from dagwire_cli.engine import EngineOptions, listed
from dagwire_cli.exits import UsageError
from dagwire_cli.hosting import AllowHost, AllowShell, Grace, operator_policy
from dagwire_cli.options import setting


def serve(
    *,
    listen: Annotated[
        str, setting("listen", "HOST:PORT", "Where to listen. Port 0 picks a free one.")
    ] = DEFAULT_ADDRESS,
    http: Annotated[
        str, setting("http", "HOST:PORT|off", "Where to serve HTTP. On loopback by default.")
    ] = "",
    health: Annotated[
        str | None, setting("health", "HOST:PORT", "A port for health checks alone, without TLS.")
    ] = None,
    store: Annotated[
        str | None, setting("store", "FILE|URL", "A SQLite file, or postgresql://...")
    ] = None,
    options: EngineOptions,
    allow_shell: AllowShell = None,
    allow_host: AllowHost = None,
    delegate: Annotated[
        str, setting("delegate", "TYPES", "Leave these to workers: any of shell,script,file.")
    ] = "",
    namespaces_folder: Annotated[
        Path | None,
        setting("namespaces-folder", "FOLDER", "Holds NAME/secrets/ and NAME/services.toml."),
    ] = None,
    namespace_workspaces: Annotated[
        Path | None,
        setting("namespace-workspaces", "FOLDER", "Where the other namespaces' nodes work."),
    ] = None,
    tls_cert: Annotated[
        Path | None, setting("tls-cert", "FILE", "The certificate chain, as PEM.")
    ] = None,
    tls_key: Annotated[Path | None, setting("tls-key", "FILE", "The private key, as PEM.")] = None,
    tls_client_ca: Annotated[
        Path | None,
        setting("tls-client-ca", "FILE", "Admit only clients with a certificate from these CAs."),
    ] = None,
    plaintext: Annotated[
        bool, setting("plaintext", None, "Listen beyond this machine without TLS.")
    ] = False,
    grace: Grace = 20,
    retention: Annotated[
        str | None,
        setting("retention", "DURATION", "Delete runs this long after they end, such as 30d."),
    ] = None,
) -> None:
    """Run a server until SIGTERM or Ctrl-C.

    Clients need the token in DAGWIRE_TOKEN. Without that variable the server makes a token, which
    your own clients on this machine find by themselves. The store and the workspace are in your
    data folder by default.
    """
    policy = operator_policy(options.workspace, allow_shell, listed(options.context, "allow_host"))
    config = options.config(
        store or default_store(),
        policy,
        blobs=options.blobs or "",
        listen=listen,
        http=None if http == "off" else http,
        health=health,
        namespaces_folder=namespaces_folder,
        namespace_workspaces=namespace_workspaces,
        delegated=tuple(delegate.replace(",", " ").split()),
        token=os.environ.get("DAGWIRE_TOKEN", "").strip(),
        tls_cert=tls_cert,
        tls_key=tls_key,
        tls_client_ca=tls_client_ca,
        plaintext=plaintext,
        grace_seconds=grace,
        retention_ms=0 if retention is None else _parse_retention(retention),
    )

    from dagwire_server.boot import app

    app.serve(config)


def _parse_retention(text: str) -> float:
    """Text needs a unit: a bare 30 would be milliseconds, and delete every run as it ends."""
    from dagwire_server.graph.spec import Duration, milliseconds

    try:
        return milliseconds(msgspec.convert(text, Duration))
    except msgspec.ValidationError:
        raise UsageError(
            f'--retention takes a time with a unit, such as 30d, not "{text}"'
        ) from None
