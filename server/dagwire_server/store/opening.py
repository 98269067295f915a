"""From the operator's `--store` to a database."""

import re
from pathlib import Path

from dagwire_server.store.database import DEFAULT_NAMESPACE, Database
from dagwire_server.store.interface import Store
from dagwire_server.store.sqlite import SqliteStore
from dagwire_server.store.sqlite_file import files_of


async def open_database(location: str) -> Database:
    """Raises StartupError."""
    return _SqliteDatabase(Path(location))


def files_of_store(location: str) -> list[Path]:
    """Every file and folder that it may consist of."""
    return [*files_of(Path(location)), _namespaces_folder(Path(location))]


def without_password(location: str) -> str:
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", location) if "://" in location else location


def _namespaces_folder(path: Path) -> Path:
    return Path(f"{path.resolve()}.namespaces")


class _SqliteDatabase:
    def __init__(self, path: Path) -> None:
        self._folder = _namespaces_folder(path)
        self._stores = {DEFAULT_NAMESPACE: SqliteStore(path)}
        self.keyring = self._stores[DEFAULT_NAMESPACE].keyring

    async def store(self, namespace: str) -> Store:
        if namespace not in self._stores:
            self._stores[namespace] = SqliteStore(self._folder / f"{namespace}.db")
        return self._stores[namespace]

    async def close(self) -> None:
        for store in self._stores.values():
            await store.close()
