"""The arguments and options that commands share, alone or in groups."""

import dataclasses
import functools
import inspect
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from dagwire_cli.exits import UsageError


def setting(name: str, metavar: str | None, help: str) -> Any:
    """The option `--some-name`, which is also the variable DAGWIRE_SOME_NAME."""
    variable = f"DAGWIRE_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, metavar=metavar, help=help)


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
    """A graph and its input."""

    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A graph in JSON or YAML, or - for stdin.")
    ]
    input: Annotated[
        str | None, typer.Option(metavar="JSON|@FILE", help="The graph's input: a JSON object.")
    ] = None

    def read(self) -> tuple[bytes, dict[str, Any] | None]:
        if self.file == "-" and self.input == "@-":
            raise UsageError("the graph and --input cannot both come from stdin")
        return _read(self.file), None if self.input is None else _parse_input(self.input)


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


def _read(file: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None


def _parse_input(argument: str) -> dict[str, Any]:
    try:
        if argument.startswith("@"):
            content = _read(argument[1:])
            argument = content.decode(json.detect_encoding(content))
        return msgspec.json.decode(argument, type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--input takes a JSON object, or @FILE with one: {error}") from None


def with_option_groups(command: Callable[..., Any]) -> Callable[..., Any]:
    """Let a command take a dataclass, whose fields typer sees as parameters of the command."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def call(**arguments: Any) -> Any:
        for name, group in groups.items():
            arguments[name] = group(*(arguments.pop(f.name) for f in dataclasses.fields(group)))
        return command(**arguments)

    flat = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call
