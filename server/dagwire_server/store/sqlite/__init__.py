"""The store on SQLite, which one server has to itself."""

from dagwire_server.store.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
