"""The default namespace is the file that the operator names. The others are in a folder by it."""

from pathlib import Path

from dagwire_server.store.database import DEFAULT_NAMESPACE
from dagwire_server.store.log import Store
from dagwire_server.store.sqlite.file import namespaces_folder
from dagwire_server.store.sqlite.store import SqliteStore


class SqliteDatabase:
    def __init__(self, path: Path) -> None:
        self._folder = namespaces_folder(path)
        self._stores = {DEFAULT_NAMESPACE: SqliteStore(path)}
        self.token_store = self._stores[DEFAULT_NAMESPACE].token_store

    async def store(self, namespace: str) -> Store:
        if namespace not in self._stores:
            self._stores[namespace] = SqliteStore(self._folder / f"{namespace}.db")
        return self._stores[namespace]

    async def close(self) -> None:
        for store in self._stores.values():
            await store.close()
