"""Dagwire's Python SDK: run task graphs on a server, and write node types for it."""

from dagwire.authoring import NodeContext, NodeError, NodeInput, node

__all__ = ["NodeContext", "NodeError", "NodeInput", "node"]
