"""The `dagwire` command."""
