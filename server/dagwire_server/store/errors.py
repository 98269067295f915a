"""How a store fails."""


class StoreError(Exception):
    """The database failed. If it was writing, the write may or may not have landed."""
