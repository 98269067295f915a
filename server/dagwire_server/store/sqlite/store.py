"""One namespace's file, in WAL mode, with every commit fsynced."""

import contextlib
import fcntl
from collections.abc import Collection, Sequence
from pathlib import Path

from dagwire_server.store.errors import StoreError
from dagwire_server.store.limiter import LimitGrant, LimitRequest
from dagwire_server.store.log import Append, Outcome
from dagwire_server.store.sql.store import SqlStore
from dagwire_server.store.sql.tokens import SqlTokenStore
from dagwire_server.store.sqlite.append import LogWriter
from dagwire_server.store.sqlite.dialect import SqliteDialect
from dagwire_server.store.sqlite.file import backup_lock, open_exclusively
from dagwire_server.store.sqlite.limiter import admit
from dagwire_server.store.sqlite.thread import ConnectionThread

HEAD = "SELECT max(highest, coalesce((SELECT max(position) FROM log), 0)) FROM deletions"


class SqliteStore(SqlStore):
    cluster = None

    def __init__(self, path: Path) -> None:
        self._path = path
        self._resources = contextlib.ExitStack()
        writer, reader = self._resources.enter_context(open_exclusively(path))
        ((head,),) = writer.execute(HEAD)
        self._log = LogWriter(head)
        self._writer = ConnectionThread(writer, "store-writer")
        self._reader = ConnectionThread(reader, "store-reader")
        super().__init__(SqliteDialect(self._writer, self._reader))
        self.token_store = SqlTokenStore(self._sql)

    async def append(self, appends: Sequence[Append], *, resend: bool) -> list[Outcome]:
        appends = await self.blobs.prepare(appends)
        return await self._writer.run(lambda db: self._log.append(db, appends, resend))

    async def admit(self, requests: Sequence[LimitRequest], now: int) -> list[LimitGrant]:
        return await self._writer.run(lambda db: admit(db, requests, now))

    async def head(self) -> int:
        return int((await self._sql.rows(HEAD))[0][0])

    async def due_runs(self, time: int, types: Collection[str]) -> list[str]:
        rows = await self._sql.rows("SELECT run_id FROM runs WHERE wake_time <= $1", time)
        return [run_id for (run_id,) in rows]

    async def close(self) -> None:
        await self._reader.stop()
        await self._writer.stop()
        self._resources.close()

    async def _collect_some(self, before: int) -> bool:
        try:
            with backup_lock(self._path, fcntl.LOCK_EX | fcntl.LOCK_NB):
                return await super()._collect_some(before)
        except BlockingIOError:
            return False
        except OSError as error:
            raise StoreError(f"cannot lock {error.filename}: {error.strerror}") from None
