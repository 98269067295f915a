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
    MaskedGraphWarning,
    NotFoundError,
    OverloadedError,
    PermissionDeniedError,
    UnavailableError,
)
from dagwire.events import Event, EventBatch
from dagwire.file_values import FileValue
from dagwire.graph_types import EdgeDict, GraphDict, NodeDict
from dagwire.literals import EventKind, NodeStatus, RunStatus
from dagwire.results import (
    Approval,
    Attempt,
    ConditionalEdge,
    Edge,
    Extension,
    Failure,
    LayerNode,
    NewNode,
    NewToken,
    Node,
    NodeDetails,
    NodeType,
    Run,
    RunDetails,
    RunSummary,
    Schedule,
    Template,
    Token,
    Usage,
    Validation,
    Wait,
    Worker,
)
from dagwire.tools import tool_messages, tool_nodes

if TYPE_CHECKING:
    from dagwire.blocking import Client
    from dagwire.client import AsyncClient
    from dagwire.encoding import Graph
    from dagwire.worker import run_worker
else:

    def __getattr__(name):
        # These import gRPC or protobuf, which a plugin has no use for.
        module = {
            "AsyncClient": "dagwire.client",
            "Client": "dagwire.blocking",
            "Graph": "dagwire.encoding",
            "run_worker": "dagwire.worker",
        }.get(name)
        if module is None:
            raise AttributeError(f"module 'dagwire' has no attribute {name!r}")
        return getattr(importlib.import_module(module), name)


__all__ = [
    "Approval",
    "AsyncClient",
    "Attempt",
    "AuthenticationError",
    "Client",
    "ConditionalEdge",
    "ConflictError",
    "DagwireError",
    "Edge",
    "EdgeDict",
    "Event",
    "EventBatch",
    "EventKind",
    "Extension",
    "Failure",
    "Fault",
    "FileValue",
    "Graph",
    "GraphDict",
    "InvalidGraphError",
    "InvalidRequestError",
    "LayerNode",
    "MaskedGraphWarning",
    "NewNode",
    "NewToken",
    "Node",
    "NodeContext",
    "NodeDetails",
    "NodeDict",
    "NodeError",
    "NodeInput",
    "NodeStatus",
    "NodeType",
    "NotFoundError",
    "OverloadedError",
    "PermissionDeniedError",
    "Run",
    "RunDetails",
    "RunStatus",
    "RunSummary",
    "Schedule",
    "Template",
    "Token",
    "UnavailableError",
    "Usage",
    "Validation",
    "Wait",
    "Worker",
    "node",
    "run_worker",
    "tool_messages",
    "tool_nodes",
]
