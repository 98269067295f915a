"""Find and import the node types that are not built in."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from dagwire.authoring import NodeDefinition, definitions_in
from dagwire_server.base.errors import StartupError
from dagwire_server.base.limits import ID_CHARS
from dagwire_server.base.values import quote
from dagwire_server.graph.json_schema import InvalidSchemaError, Schema

ENTRY_POINT_GROUP = "dagwire.nodes"


def load_plugins(plugins: Sequence[str]) -> Iterator[tuple[str, NodeDefinition]]:
    """The types of the installed entry points and of `plugins`, each after where it came from."""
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
            raise StartupError(f"{origin} cannot be loaded: {cause}") from error
        if not definitions:
            raise StartupError(f'{origin} defines no node type: use @dagwire.node("name")')
        for definition in definitions:
            _check(origin, definition)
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
        raise StartupError(f"{subject} has a name of more than {ID_CHARS} characters")
    for what, schema in ("params", definition.params_schema), ("output", definition.output_schema):
        if schema is None:
            continue
        try:
            Schema(schema)
        except InvalidSchemaError as error:
            raise StartupError(f"{subject} has an invalid {what} schema: {error}") from error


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
