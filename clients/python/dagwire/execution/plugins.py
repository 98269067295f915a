"""Find and import the node types that are not built in."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from dagwire.authoring import NodeDefinition, definitions_in
from dagwire.execution.errors import SetupError
from dagwire.execution.limits import ID_CHARS
from dagwire.execution.schema import InvalidSchemaError, Schema
from dagwire.execution.values import quote

ENTRY_POINT_GROUP = "dagwire.nodes"


def load_plugins(plugins: Sequence[str], builtins: Iterable[str] = ()) -> list[NodeDefinition]:
    """The types of the installed entry points and of `plugins`. Raises `SetupError`."""
    return check_definitions(_find(plugins), builtins)


def check_definitions(
    found: Iterable[tuple[str, NodeDefinition]], builtins: Iterable[str] = ()
) -> list[NodeDefinition]:
    """Each comes with its origin, for the message of a `SetupError`. Repeats are dropped."""
    owners = dict.fromkeys(builtins, "a built-in type")
    definitions: dict[str, NodeDefinition] = {}
    for origin, definition in found:
        name = definition.name
        if definitions.get(name) is definition:
            continue  # One plugin has imported it from another.
        _check(origin, definition)
        if name in owners:
            raise SetupError(f"{origin}: the type name {quote(name)} is taken by {owners[name]}")
        owners[name], definitions[name] = origin, definition
    return list(definitions.values())


def _find(plugins: Sequence[str]) -> Iterator[tuple[str, NodeDefinition]]:
    sources: list[tuple[str, Callable[[], object]]] = [
        *(
            (f"entry point {quote(f'{point.name} = {point.value}')}", point.load)
            for point in entry_points(group=ENTRY_POINT_GROUP)
        ),
        *((f"plugin {quote(plugin)}", partial(_import, plugin)) for plugin in plugins),
    ]
    for origin, load in sources:
        try:
            definitions = definitions_in(load())
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {_first_line(error)}{_place(error)}"
            raise SetupError(f"{origin} cannot be loaded: {cause}") from error
        if not definitions:
            raise SetupError(f'{origin} defines no node type: use @dagwire.node("name")')
        for definition in definitions:
            yield origin, definition


def _import(plugin: str) -> ModuleType:
    if plugin.endswith(".py") or "/" in plugin:
        return _import_file(Path(plugin).resolve(strict=True))
    if importlib.util.find_spec(plugin.partition(".")[0]) is None:
        _search_last(Path.cwd())
    return importlib.import_module(plugin)


def _import_file(path: Path) -> ModuleType:
    _search_last(path.parent)
    # Under its own name it is the same module that its neighbours get when they import it.
    if path.stem.isidentifier():
        found = importlib.util.find_spec(path.stem)
        if found and found.origin and Path(found.origin).resolve() == path:
            return importlib.import_module(path.stem)

    name = f"dagwire_plugin_{path.stat().st_ino}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ImportError("it is not a .py file")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _search_last(folder: Path) -> None:
    """Last, so that a stray `dns.py` there cannot replace a module that the server needs."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _check(origin: str, definition: NodeDefinition) -> None:
    subject = f"{origin}: type {quote(definition.name)}"
    if len(definition.name) > ID_CHARS:
        raise SetupError(f"{subject} has a name of more than {ID_CHARS} characters")
    for what, schema in ("params", definition.params_schema), ("output", definition.output_schema):
        if schema is None:
            continue
        try:
            Schema(schema)
        except InvalidSchemaError as error:
            raise SetupError(f"{subject} has an invalid {what} schema: {error}") from error


def _place(error: BaseException) -> str:
    """The last line run in the module that was being imported, not in a library that it called."""
    if isinstance(error, SyntaxError) and error.filename:
        return ""  # Its message has the place.
    frames = traceback.extract_tb(error.__traceback__)
    modules = [frame.filename for frame in frames if frame.name == "<module>"]
    own = [frame for frame in frames if frame.filename in modules[-1:]]
    return f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]
