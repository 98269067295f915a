"""What the command line chose, and the stores that the parts run on."""

import contextlib
import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tests.postgres import PostgresServer

type Store = Path | str
"""A SQLite file, or a PostgreSQL URL."""


class Setup(contextlib.ExitStack):
    """Leaving it removes its folders and stores."""

    def __init__(
        self, store_kind: str, peers: Sequence[str], floor: Path | None, graphs: Sequence[Path]
    ) -> None:
        super().__init__()
        self._store_kind = store_kind
        self.peers, self.floor, self.graphs = peers, floor, graphs

    @functools.cached_property
    def postgres(self) -> PostgresServer:
        server = PostgresServer(fsync=True)
        self.callback(server.finish)
        return server

    def new_folder(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory()))

    def new_store(self) -> Store:
        if self._store_kind == "postgresql":
            return self.postgres.new_database()
        return self.new_folder() / "store.db"
