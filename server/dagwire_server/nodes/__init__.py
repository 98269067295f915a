"""The registry of node types, and the types that are built in."""
