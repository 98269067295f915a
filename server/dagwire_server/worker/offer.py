"""Which node types a worker serves."""

import logging
from collections.abc import Sequence

from dagwire.v1 import worker_pb2 as pb
from dagwire_server.config import Policy
from dagwire_server.errors import StartupError
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.limits import Limits
from dagwire_server.nodes.plugins import load_plugins
from dagwire_server.nodes.registry import Registry, build_registry
from dagwire_server.values import Json, encode

logger = logging.getLogger(__name__)


def served_registry(
    policy: Policy, limits: Limits, plugins: Sequence[str], builtins: Sequence[str]
) -> Registry:
    """The plugins' types and these built-in ones, and no others. Raises `StartupError`."""
    whole = build_registry(policy, limits, plugins)
    names = [*builtins, *(definition.name for _, definition in load_plugins(plugins))]
    if not names:
        raise StartupError("a worker needs something to serve: give --plugin or --serve")
    for name in builtins:
        if reason := whole.catalogue[name].disabled_reason:
            logger.warning(
                "this worker will fail every node of a type", extra={"type": name, "why": reason}
            )
    return Registry(
        {name: whole.catalogue[name] for name in names},
        {name: whole.handlers[name] for name in names},
        whole.resources,
    )


def served_type(kind: TypeInfo) -> pb.ServedType:
    return pb.ServedType(
        name=kind.name,
        description=kind.description,
        params_schema_json=_schema_text(kind.params_schema),
        output_schema_json=_schema_text(kind.output_schema),
        idempotent=kind.idempotent,
    )


def _schema_text(schema: Json) -> str:
    return "" if schema is None else encode(schema).decode()
