"""What an executor needs to know of node types, and a registry that can be built with no server."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from dagwire.authoring import NodeContext, NodeDefinition, NodeError
from dagwire.execution.schema import Schema


class HandlerType(Protocol):
    @property
    def is_builtin(self) -> bool:
        """Other types' handlers are users' code, which may crash its process."""

    @property
    def unwind_seconds(self) -> float:
        """How long a handler that was asked to stop is waited for."""

    @property
    def checks_output(self) -> bool: ...

    @property
    def output_check(self) -> Schema | None: ...


class Registry(Protocol):
    @property
    def catalogue(self) -> Mapping[str, HandlerType]: ...

    @property
    def handlers(self) -> Mapping[str, NodeDefinition]: ...

    @property
    def plugins(self) -> Sequence[str]:
        """What was loaded, so that another process can load it too."""


@dataclass(frozen=True, slots=True)
class _UserType:
    output_check: Schema | None
    checks_output: bool = True
    is_builtin: bool = False
    unwind_seconds: float = 1


@dataclass(slots=True)
class HandlerRegistry:
    """The types of a process that only runs handlers."""

    plugins: Sequence[str] = ()
    catalogue: dict[str, HandlerType] = field(default_factory=dict)
    handlers: dict[str, NodeDefinition] = field(default_factory=dict)
    resources: AsyncExitStack = field(default_factory=AsyncExitStack)
    """These are closed once the last handler has returned."""

    def add(self, definitions: Iterable[NodeDefinition]) -> None:
        for definition in definitions:
            output_check = Schema(schema) if (schema := definition.output_schema) else None
            self.catalogue[definition.name] = _UserType(output_check)
            self.handlers[definition.name] = _checking_params(definition)


def _checking_params(definition: NodeDefinition) -> NodeDefinition:
    """The server has checked the params too, but perhaps against another version's schema."""
    if not definition.params_schema:
        return definition
    schema = Schema(definition.params_schema)

    def call(context: NodeContext) -> Any:
        for mismatch in schema.mismatches(context.params):
            raise NodeError(mismatch.describe("params"), reason="INVALID_PARAMS", retryable=False)
        return definition.call(context)

    return replace(definition, call=call)
