"""The `mcp` type, and its sessions with MCP servers."""
