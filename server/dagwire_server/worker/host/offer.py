"""Which node types a worker serves."""

import logging

from dagwire.execution.handlers import checking_params
from dagwire.v1 import worker_pb2 as pb
from dagwire_server.base.errors import StartupError
from dagwire_server.base.values import Json, encode, quote
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.nodes.plugins import load_plugins
from dagwire_server.nodes.registry import DELEGABLE, Registry, build_registry
from dagwire_server.worker.wire import HostSettings

logger = logging.getLogger(__name__)


def served_registry(settings: HostSettings) -> Registry:
    """The plugins' types and the chosen built-in ones, and no others. Raises `StartupError`."""
    whole = build_registry(settings.policy, settings.limits, settings.plugins)
    for name in settings.builtins:
        if name not in DELEGABLE:
            raise StartupError(f"--serve takes any of {','.join(DELEGABLE)}, not {quote(name)}")
        if reason := whole.catalogue[name].disabled_reason:
            logger.warning("every node of a type will fail", extra={"type": name, "why": reason})
    names = [*settings.builtins, *(each.name for _, each in load_plugins(settings.plugins))]
    if not names:
        raise StartupError("a worker needs something to serve: give --plugin or --serve")
    catalogue = {name: whole.catalogue[name] for name in names}
    handlers = {name: whole.handlers[name] for name in names}
    return checking_params(Registry(catalogue, handlers, whole.resources, whole.plugins))


def served_type(kind: TypeInfo) -> pb.ServedType:
    return pb.ServedType(
        name=kind.name,
        description=kind.description,
        params_schema_json=_schema_text(kind.params_schema),
        output_schema_json=_schema_text(kind.output_schema),
        idempotent=kind.idempotent,
        code_version=kind.code_version,
    )


def _schema_text(schema: Json) -> str:
    return "" if schema is None else encode(schema).decode()
