"""How a store fails."""

from dagwire_server.base.errors import StartupError


class StoreError(Exception):
    """The database failed. If it was writing, the write may or may not have landed."""


class UnreachableError(StartupError):
    """The database could not be opened because it is down, which may pass."""
