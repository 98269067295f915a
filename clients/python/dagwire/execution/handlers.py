"""Handlers as they are run outside the server's process."""

import asyncio
import logging
from dataclasses import replace
from typing import Any

from dagwire.authoring import NodeContext, NodeDefinition, NodeError
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.graph.params import params_problems
from dagwire_server.nodes.registry import Registry

logger = logging.getLogger(__name__)


def checking_params(registry: Registry) -> Registry:
    """The server knows nothing of this process's policy, and may hold another version's schema."""
    handlers = registry.handlers.items()
    checked = {name: _checked(handler, registry.catalogue[name]) for name, handler in handlers}
    return replace(registry, handlers=checked)


def log_stray_error(_loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """The loop's own words would quote the error and a callback's arguments, secrets and all."""
    logger.error("a handler's task or callback failed", exc_info=context.get("exception"))


def _checked(handler: NodeDefinition, kind: TypeInfo) -> NodeDefinition:
    def call(context: NodeContext) -> Any:
        for problem in params_problems(kind, context.params):
            raise NodeError(str(problem), reason=problem.reason, retryable=False)
        return handler.call(context)

    return replace(handler, call=call)
