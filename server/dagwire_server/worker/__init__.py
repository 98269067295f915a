"""A process that serves node types to a server: `dagwire worker`."""
