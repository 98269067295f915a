"""`dagwire upload` and `dagwire download`."""

import sys
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from dagwire.file_values import FileValue, check_file
from dagwire_cli import terminal
from dagwire_cli.engine import Target
from dagwire_cli.exits import UsageError


async def upload(
    *,
    path: Annotated[str, typer.Argument(metavar="PATH", help="The file, or - for stdin.")],
    media_type: Annotated[
        str | None, typer.Option(metavar="TYPE", help="By default, guessed from the name.")
    ] = None,
    target: Target,
) -> None:
    """Store a file, and print the JSON value that names it in a graph or an input."""
    with sys.stdin.buffer if path == "-" else Path(path).open("rb") as source:
        async with target.connect(create=True) as client:
            terminal.write_json_lines([await client.upload(source, media_type)])


async def download(
    *,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Its id or its JSON value, or - to read either.")
    ],
    destination: Annotated[
        str, typer.Argument(metavar="[PATH]", help="Where to write it. By default, stdout.")
    ] = "-",
    target: Target,
) -> None:
    """Fetch a file. PATH gets all of it, or is left as it was."""
    stdout = terminal.claim_stdout()
    if destination == "-" and stdout.isatty():
        raise UsageError("a file could control the terminal: give a PATH, or redirect stdout")
    wanted = _parse(sys.stdin.read() if file == "-" else file)
    async with target.connect() as client:
        await client.download(wanted, stdout.buffer if destination == "-" else destination)
    stdout.flush()


def _parse(text: str) -> FileValue | str:
    if not (text := text.strip()).startswith(("{", "[")):
        return text.strip('"')
    try:
        return check_file(msgspec.json.decode(text))
    except (ValueError, msgspec.DecodeError) as error:
        raise UsageError(f"FILE is not one file's value: {error}") from None
