"""The arguments and options that commands share, alone or in groups."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from dagwire.text import decode_text
from dagwire_cli import terminal
from dagwire_cli.exits import UsageError


def setting(name: str, metavar: str | None, help: str, **checks: Any) -> Any:
    """The option `--some-name`, which is also the variable DAGWIRE_SOME_NAME."""
    variable = f"DAGWIRE_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, metavar=metavar, help=help, **checks)


_GRAPH_FILE = typer.Argument(metavar="FILE", help="A graph in JSON or YAML, or - for stdin.")
GraphFile = Annotated[str, _GRAPH_FILE]
OptionalGraphFile = Annotated[str | None, _GRAPH_FILE]
Input = Annotated[
    str | None, typer.Option(metavar="JSON|@FILE", help="The graph's input: a JSON object.")
]
Count = Annotated[
    int, typer.Option("--count", "-n", metavar="N", min=0, help="At most N; 0 is all.")
]
RunId = Annotated[str, typer.Argument(metavar="RUN_ID", help="The run's id.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RequestId = Annotated[
    str | None,
    typer.Option(metavar="ID", help="The same id gives the same run, instead of a new one."),
]
Plugins = Annotated[
    list[str] | None, setting("plugin", "MODULE|FILE", "Load node types. Repeatable.")
]


@dataclasses.dataclass(frozen=True)
class Plan:
    """A graph or a template, and its input."""

    file: OptionalGraphFile = None
    template: Annotated[
        str | None, typer.Option(metavar="NAME[@VERSION]", help="A saved graph, instead of FILE.")
    ] = None
    input: Input = None

    def read(self) -> dict[str, Any]:
        """Give the arguments of the SDK's `submit` and `validate`."""
        if (self.file is None) == (self.template is None):
            raise UsageError("give either a FILE or --template")
        if self.file == "-" and self.input == "@-":
            raise UsageError("the graph and --input cannot both come from stdin")
        graph = None if self.file is None else read_file(self.file)
        return {"graph": graph, "template": self.template, "input": parse_input(self.input)}


@dataclasses.dataclass(frozen=True)
class RunFilter:
    name: Annotated[
        str, typer.Option("--name", metavar="NAME", help="Only runs of graphs with this name.")
    ] = ""
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Only runs with this label. Repeatable."),
    ] = None

    @property
    def labels(self) -> dict[str, str]:
        return parse_pairs("--label", self.label or [])


def parse_pairs(option: str, pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise UsageError(f'{option} takes NAME=VALUE, not "{pair}"')
    return dict(pair.split("=", 1) for pair in pairs)


def parse_by_node(option: str, pairs: list[str]) -> dict[str, Any]:
    values = parse_pairs(option, pairs)
    return {node: parse_json(f"{option} {node}=", text) for node, text in values.items()}


def parse_input(argument: str | None) -> dict[str, Any] | None:
    if argument is None:
        return None
    if not isinstance(input := parse_json("--input", argument), dict):
        raise UsageError("--input takes a JSON object, or @FILE with one")
    return input


def parse_json(option: str, argument: str) -> Any:
    try:
        if argument.startswith("@"):
            argument = decode_text(read_file(argument[1:]))
        return msgspec.json.decode(argument)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{option} takes JSON, or @FILE with it: {error}") from None


def read_file(file: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None


async def first[T](count: int, items: AsyncGenerator[T], order: str) -> list[T]:
    """As many items as --count allows, with a word on stderr if there are more."""
    taken: list[T] = []
    async with aclosing(items):
        async for item in items:
            if count and len(taken) == count:
                terminal.write_errors([f"Showing the {order} {count:,}; --count 0 shows all."])
                break
            taken.append(item)
    return taken


def with_option_groups(command: Callable[..., Any]) -> Callable[..., Any]:
    """Let a command take a dataclass, whose fields typer sees as parameters of the command."""

    @functools.wraps(command)
    def call(**arguments: Any) -> Any:
        return _call(command, arguments)

    flat = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in _flatten(command)]
    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call


def _flatten(taker: Callable[..., Any]) -> Iterator[inspect.Parameter]:
    for parameter in _parameters(taker):
        yield from _flatten(parameter.annotation) if _is_group(parameter) else [parameter]


def _call(taker: Callable[..., Any], flat: dict[str, Any]) -> Any:
    arguments = {
        each.name: _call(each.annotation, flat) if _is_group(each) else flat[each.name]
        for each in _parameters(taker)
    }
    return taker(**arguments)


@functools.cache
def _parameters(taker: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(taker).parameters.values())


def _is_group(parameter: inspect.Parameter) -> bool:
    return dataclasses.is_dataclass(parameter.annotation)
