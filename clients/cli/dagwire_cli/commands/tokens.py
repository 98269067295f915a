"""`dagwire token` and `dagwire whoami`: who may call a server."""

from typing import Annotated

import typer

from dagwire_cli import terminal
from dagwire_cli.engine import Remote
from dagwire_cli.options import Json
from dagwire_cli.views import operations

Name = Annotated[str, typer.Argument(metavar="NAME", help="The token's name.")]
Namespace = Annotated[
    str, typer.Option(metavar="NAME", help="The token's namespace; by default, your own.")
]


async def create(
    *,
    name: Name,
    role: Annotated[
        list[str],
        typer.Option(
            "--role",
            metavar="ROLE",
            help="start, submit, watch, approve, work or admin. Repeatable.",
        ),
    ],
    namespace: Namespace = "",
    json: Json = False,
    remote: Remote,
) -> None:
    """Make a named token, and print its secret, which cannot be read later."""
    roles = [word.strip() for words in role for word in words.split(",")]
    async with remote.client() as client:
        token = await client.create_token(name, roles, namespace)
    if json:
        terminal.write_json(token)
    else:
        terminal.write_lines([token.secret])


async def list_tokens(*, json: Json = False, remote: Remote) -> None:
    """List the named tokens, without their secrets."""
    async with remote.client() as client:
        tokens = await client.list_tokens()
    if json:
        terminal.write_json(tokens)
    else:
        terminal.write_lines(operations.tokens(tokens))


async def delete(*, name: Name, namespace: Namespace = "", remote: Remote) -> None:
    """Revoke a named token."""
    async with remote.client() as client:
        await client.delete_token(name, namespace)
    terminal.write_lines([f"token {name} revoked"])


async def whoami(*, json: Json = False, remote: Remote) -> None:
    """Show the name, the namespace and the roles of your token."""
    async with remote.client() as client:
        token = await client.whoami()
    if json:
        terminal.write_json(token)
    else:
        terminal.write_lines(operations.caller(token))
