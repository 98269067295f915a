"""The Dagwire server. docs/architecture.md is the map."""
