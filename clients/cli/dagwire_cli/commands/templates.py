"""`dagwire template`: saved graphs."""

from typing import Annotated

import typer

from dagwire_cli import terminal
from dagwire_cli.engine import Target
from dagwire_cli.exits import faults_as_json
from dagwire_cli.options import GraphFile, Json, read_file
from dagwire_cli.views import templates as tables

Name = Annotated[str, typer.Argument(metavar="NAME", help="The template's name.")]
Reference = Annotated[str, typer.Argument(metavar="NAME[@VERSION]", help="The template.")]


async def save(*, name: Name, file: GraphFile, json: Json = False, target: Target) -> None:
    """Save a graph as a template's next version, and print NAME@VERSION."""
    graph = read_file(file)
    async with target.connect(create=True) as client:
        with faults_as_json(json):
            version = await client.save_template(name, graph)
    if json:
        terminal.write_json({"name": name, "version": version})
    else:
        terminal.write_lines([f"{name}@{version}"])


async def get(*, reference: Reference, json: Json = False, target: Target) -> None:
    """Print a template as it was written; by default, its latest version."""
    async with target.connect() as client:
        template = await client.get_template(*_parse(reference))
    if json:
        terminal.write_json(template)
    else:
        terminal.write_document(template.document or "")


async def list_templates(
    *,
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="List this template's versions.")
    ] = None,
    json: Json = False,
    target: Target,
) -> None:
    """List each template's latest version."""
    async with target.connect() as client:
        templates = await client.list_templates(name)
    if json:
        terminal.write_json(templates)
    else:
        terminal.write_lines(tables.templates(templates))


async def delete(*, reference: Reference, target: Target) -> None:
    """Delete one version of a template; by default, all of them."""
    async with target.connect() as client:
        await client.delete_template(*_parse(reference))
    terminal.write_lines([f"template {reference} deleted"])


def _parse(reference: str) -> tuple[str, int]:
    from dagwire.encoding import template_version  # It brings protobuf, which --help can spare.

    template = template_version(reference)
    return template.name, template.version
