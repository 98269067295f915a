"""`dagwire mcp`: the Python SDK as tools for an assistant."""
