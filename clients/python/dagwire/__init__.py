"""Dagwire's Python SDK: run task graphs on a server, and write node types for it."""

import importlib
from typing import TYPE_CHECKING

from dagwire.authoring import NodeContext, NodeError, NodeInput, node
from dagwire.errors import (
    AuthenticationError,
    ConflictError,
    DagwireError,
    Fault,
    InvalidGraphError,
    InvalidRequestError,
    NotFoundError,
    OverloadedError,
    PermissionDeniedError,
    UnavailableError,
)
from dagwire.events import Event, EventBatch
from dagwire.results import (
    Approval,
    ConditionalEdge,
    Extension,
    Failure,
    LayerNode,
    NewNode,
    NewToken,
    Node,
    NodeType,
    Run,
    RunDetails,
    RunSummary,
    Schedule,
    Template,
    Token,
    Usage,
    Validation,
    Worker,
)
from dagwire.tools import tool_messages, tool_nodes

if TYPE_CHECKING:
    from dagwire.blocking import Client
    from dagwire.client import AsyncClient
else:

    def __getattr__(name):
        # The clients bring gRPC with them, which a plugin has no use for.
        module = {"AsyncClient": "dagwire.client", "Client": "dagwire.blocking"}.get(name)
        if module is None:
            raise AttributeError(f"module 'dagwire' has no attribute {name!r}")
        return getattr(importlib.import_module(module), name)


__all__ = [
    "Approval",
    "AsyncClient",
    "AuthenticationError",
    "Client",
    "ConditionalEdge",
    "ConflictError",
    "DagwireError",
    "Event",
    "EventBatch",
    "Extension",
    "Failure",
    "Fault",
    "InvalidGraphError",
    "InvalidRequestError",
    "LayerNode",
    "NewNode",
    "NewToken",
    "Node",
    "NodeContext",
    "NodeError",
    "NodeInput",
    "NodeType",
    "NotFoundError",
    "OverloadedError",
    "PermissionDeniedError",
    "Run",
    "RunDetails",
    "RunSummary",
    "Schedule",
    "Template",
    "Token",
    "UnavailableError",
    "Usage",
    "Validation",
    "Worker",
    "node",
    "tool_messages",
    "tool_nodes",
]
