"""Write a node type: a function, the context that it is given, and the error that it can raise."""

import inspect
import math
import sys
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from types import ModuleType
from typing import Any

import msgspec

from dagwire.code_version import code_version
from dagwire.file_values import FileValue, OpenFile, Source

_DEFINITION = "__dagwire_node__"


class NodeError(Exception):
    """Fails the attempt on the handler's terms. Any other exception is a plain `FAILED`.

    `output` is kept as what the node left. With `retryable=False` the node's remaining attempts
    are dropped; `retry_after` is the least number of seconds to wait for the next.
    """

    def __init__(
        self,
        message: str,
        *,
        reason: str = "FAILED",
        output: Any = None,
        retryable: bool = True,
        retry_after: float = 0,
    ) -> None:
        # Checked here, where the traceback shows the handler's own line.
        if not isinstance(reason, str) or not reason:
            raise TypeError(f'reason must be a word such as "FAILED", not {reason!r}')
        if not isinstance(retryable, bool):
            raise TypeError(f"retryable must be True or False, not {retryable!r}")
        self.message = str(message)
        self.reason = reason
        self.output = output
        self.retryable = retryable
        self.retry_after = _seconds(retry_after)
        super().__init__(self.message)


def _seconds(retry_after: Any) -> float:
    """Takes a Retry-After header as it comes, too: digits, or None."""
    try:
        seconds = float(retry_after or 0)
    except TypeError, ValueError, OverflowError:
        seconds = math.nan
    if not math.isfinite(seconds):
        raise ValueError(f"retry_after must be a number of seconds, not {retry_after!r}")
    return max(seconds, 0)


@dataclass(frozen=True, slots=True)
class NodeInput:
    """What an upstream node left."""

    data: Any
    metadata: dict[str, Any]


class NodeContext(ABC):
    """One attempt of one node. Its methods work from any thread, and only files make them wait."""

    run_id: str
    node_id: str
    attempt: int
    """Counts from 1."""
    params: Any
    """With templates filled in, and checked against the type's schema."""
    idempotent: bool
    """Whether the node may be repeated when an attempt's outcome is unknown."""
    has_cost_budget: bool = False
    """Whether the run relies on `spend` being told the cost."""
    timeout: float | None = None
    """The seconds that the attempt may take, if the node says."""
    traceparent: str = ""
    """The W3C trace context of the attempt, to pass on; empty if the server does not trace."""
    metadata: dict[str, Any]
    """Set keys here to store them beside the output."""
    cancelled: bool
    """True once the result is no longer wanted. A plain function should check it and return."""

    @property
    @abstractmethod
    def key(self) -> str:
        """The same for every attempt of this node and for nothing else: an idempotency key."""

    @property
    @abstractmethod
    def inputs(self) -> Mapping[str, NodeInput]:
        """What the nodes that this one waited for left, by id. Skipped nodes are absent."""

    @abstractmethod
    def progress(self, fraction: float | None = None, message: str = "") -> None:
        """Tell watchers how far the node is, from 0 to 1."""

    @abstractmethod
    def stream(self, text: str, channel: str = "output") -> None:
        """Send watchers a chunk of text."""

    @abstractmethod
    def spend(self, input_tokens: int = 0, output_tokens: int = 0, cost: float = 0) -> None:
        """Add to what the node has used, which counts against the run's budget."""

    @abstractmethod
    def open(self, file: FileValue) -> OpenFile:
        """Read a file, a piece at a time. Raises `NodeError` if the namespace has no such file.

        In a plain function, `with` gives a binary file. In a coroutine, `async with` gives one
        that has `await read(size)`, and whose chunks `async for` gives.
        """

    @abstractmethod
    def save(self, data: Source, media_type: str | None = None) -> Any:
        """Store bytes, a `Path`, a binary file or chunks, and give the `FileValue` to output.

        A coroutine must await it. The media type is by default guessed from a file's name.
        """

    def mask(self, text: str) -> str:
        """The text with the run's secrets masked. Only the server's own process knows them."""
        return text


@dataclass(frozen=True, slots=True)
class NodeDefinition:
    """What `@node` records about a function."""

    name: str
    description: str
    call: Callable[[NodeContext], Any]
    """Gives the output if `blocking`, and otherwise an awaitable of it."""
    blocking: bool
    idempotent: bool
    params_schema: dict[str, Any] | None
    output_schema: dict[str, Any] | None
    code_version: str = ""
    """Changes when the source of the function's module does, or that of its helpers."""


def node[Function: Callable[..., Any]](
    name: str,
    *,
    idempotent: bool = False,
    params_schema: dict[str, Any] | None = None,
    output_schema: dict[str, Any] | None = None,
) -> Callable[[Function], Function]:
    """Make a function the handler of the node type `name`. It stays callable as it was.

    The function takes a `NodeContext` and, if it likes, the params as a dataclass, TypedDict,
    msgspec Struct or pydantic model, which then gives the schema. Plain functions run in threads.
    """
    if not isinstance(name, str) or not name:
        raise TypeError('a node type needs a name: write @dagwire.node("name")')

    # The function may come from a factory elsewhere, to which this module gives its settings.
    declared_in = sys._getframe(1).f_globals.get("__name__", "")

    def define(function: Function) -> Function:
        call, derived_schema = _bind_params(function)
        definition = NodeDefinition(
            name=name,
            description=inspect.getdoc(function) or "",
            call=call,
            blocking=not inspect.iscoroutinefunction(function),
            idempotent=idempotent,
            params_schema=params_schema or derived_schema,
            output_schema=output_schema,
            code_version=code_version(declared_in, function.__module__),
        )
        setattr(function, _DEFINITION, definition)
        return function

    return define


def definitions_in(source: object) -> list[NodeDefinition]:
    """The node types that a module holds, or the one that a decorated function is."""
    members = vars(source).values() if isinstance(source, ModuleType) else [source]
    found = (getattr(member, _DEFINITION, None) for member in members)
    return [definition for definition in found if isinstance(definition, NodeDefinition)]


def schema_of(annotation: Any) -> dict[str, Any]:
    """The JSON Schema of a type, with its properties at the top instead of behind a `$ref`."""
    (schema,), definitions = msgspec.json.schema_components([annotation], schema_hook=_path_schema)
    return _with_top_inlined(schema, definitions)


def _path_schema(annotation: type) -> dict[str, Any]:
    if issubclass(annotation, PurePath):
        return {"type": "string"}
    raise NotImplementedError


def _read_path(annotation: type, text: str) -> Any:
    """Paths are the only types beyond msgspec's own that `schema_of` lets through."""
    return annotation(text)


def _with_top_inlined(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    if reference := schema.get("$ref"):
        name = reference.rpartition("/")[2]
        recursive = msgspec.json.encode(reference) in msgspec.json.encode(definitions)
        schema = definitions[name] if recursive else definitions.pop(name)
    return {**schema, "$defs": definitions} if definitions else schema


def _bind_params(
    function: Callable[..., Any],
) -> tuple[Callable[[NodeContext], Any], dict[str, Any] | None]:
    """Give the function as one that takes only a context, and the schema of its params."""
    arguments = list(inspect.signature(function).parameters)
    if len(arguments) == 1:
        return function, None
    if len(arguments) != 2:
        raise TypeError(f"{function.__name__} must take (ctx) or (ctx, params)")

    annotation = typing.get_type_hints(function, include_extras=True).get(arguments[1], Any)
    read: Callable[[bytes], Any]
    if hasattr(annotation, "model_validate_json"):
        # The schema gives a field its own name if its alias is a path.
        read = partial(annotation.model_validate_json, by_name=True)
        schema = annotation.model_json_schema()
        schema = _with_top_inlined(schema, schema.pop("$defs", {}))
        # Another node's output has these, and may be this node's params.
        for computed in annotation.model_computed_fields:
            schema.setdefault("properties", {})[computed] = {"readOnly": True}
    else:
        schema = schema_of(annotation)
        read = msgspec.json.Decoder(annotation, dec_hook=_read_path).decode

    def call(ctx: NodeContext) -> Any:
        try:
            # As JSON text, from which even a strict type takes a time, a tuple or a set.
            params = ctx.params if annotation is Any else read(msgspec.json.encode(ctx.params))
        except ValueError as error:
            raise NodeError(str(error), reason="INVALID_PARAMS", retryable=False) from error
        return function(ctx, params)

    # A misspelt param would otherwise be dropped in silence.
    return call, {"additionalProperties": False, **schema} if "properties" in schema else schema
