"""Commands that say what a graph may hold."""

from typing import Annotated

import typer

from dagwire_cli import terminal
from dagwire_cli.engine import EngineOptions, Remote, Target, listed, personal_policy
from dagwire_cli.exits import UsageError
from dagwire_cli.options import Json, Plugins
from dagwire_cli.temporary_store import TemporaryStore
from dagwire_cli.views import node_types
from dagwire_server.base.limits import Limits


async def types(
    *,
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="The type to describe.")
    ] = None,
    json: Json = False,
    remote: Remote,
    options: EngineOptions,
) -> None:
    """List the node types, or show the params of one.

    With no server named, these are the types of an embedded engine.
    """
    with TemporaryStore() as temporary:
        target = Target(remote=remote, store=temporary.path, options=options)
        async with target.connect() as client:
            known = {node_type.name: node_type for node_type in await client.types()}
    if name is not None and name not in known:
        raise UsageError(f'unknown task type: "{name}" (available: {", ".join(known)})')
    if json:
        terminal.write_json(list(known.values()) if name is None else known[name])
    elif name is None:
        terminal.write_lines(node_types.overview(known.values()))
    else:
        terminal.write_lines(node_types.manual(known[name]))


async def delete(
    *, name: Annotated[str, typer.Argument(metavar="NAME", help="The type's name.")], remote: Remote
) -> None:
    """Forget a node type that no worker serves any longer."""
    async with remote.client() as client:
        await client.delete_type(name)
    terminal.write_lines([f"type {name} deleted"])


def schema(context: typer.Context, plugin: Plugins = None) -> None:
    """Print the JSON Schema of graph documents."""
    terminal.claim_stdout()
    from dagwire_server.graph.schema import document_schema
    from dagwire_server.nodes.registry import build_registry

    registry = build_registry(personal_policy(None), Limits(), listed(context, "plugin"))
    terminal.write_json(document_schema(registry.catalogue))
