"""How results and events look. Nothing here talks to a server."""
