"""Templates, schedules and cached results on SQLite."""

from collections.abc import Mapping
from sqlite3 import Connection

from dagwire_server.errors import NotFoundError, WrongStateError
from dagwire_server.store.interface import Receipt
from dagwire_server.store.library import ScheduleRecord, TemplateRecord, TemplateRef
from dagwire_server.store.sqlite_receipts import once
from dagwire_server.store.sqlite_thread import ConnectionThread
from dagwire_server.values import quote

_VERSIONS = "templates WHERE name = ?1 AND ?2 IN (0, version) AND document IS NOT NULL"
_DELETE_VERSIONS = f"""
    UPDATE templates SET document = NULL WHERE rowid IN (SELECT rowid FROM {_VERSIONS})
"""
_LATEST_OF_EACH = """
    SELECT name, max(version), time FROM templates WHERE name > ? AND document IS NOT NULL
    GROUP BY name ORDER BY name LIMIT ?
"""
_ADD_VERSION = """
    INSERT INTO templates SELECT ?1, coalesce(max(version), 0) + 1, ?2, ?3
    FROM templates WHERE name = ?1
"""
_ORPHANED_SCHEDULE = """
    SELECT name FROM schedules WHERE template = ? AND NOT EXISTS (
        SELECT 1 FROM templates WHERE templates.name = template
        AND schedules.version IN (0, templates.version) AND document IS NOT NULL)
"""
_SAVE_SCHEDULE = """
    INSERT INTO schedules VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (name) DO UPDATE SET
        template = excluded.template, version = excluded.version, cron = excluded.cron,
        time_zone = excluded.time_zone, allow_overlap = excluded.allow_overlap,
        input_json = excluded.input_json,
        next_time = iif(cron = excluded.cron AND time_zone = excluded.time_zone AND next_time,
                        next_time, excluded.next_time)
"""
_DROP_EXPIRED = """
    DELETE FROM cache WHERE rowid IN (SELECT rowid FROM cache WHERE expiry <= ? LIMIT 16)
"""
_NOTE_FIRING = """
    UPDATE schedules SET next_time = iif(next_time = ?, ?, next_time), last_run_id = ?,
        last_problem = ?
    WHERE name = ?
"""


class SqliteLibrary:
    def __init__(self, writer: ConnectionThread, reader: ConnectionThread) -> None:
        self._writer = writer
        self._reader = reader

    async def save_template(self, name: str, document: str, time: int, receipt: Receipt) -> Receipt:
        def save(db: Connection) -> str:
            latest = _find_template(db, TemplateRef(name))
            if not latest or latest.document != document:
                db.execute(_ADD_VERSION, (name, time, document))
            return str(_template(db, TemplateRef(name)).version)

        return await self._writer.run(once(receipt, save))

    async def read_template(self, wanted: TemplateRef) -> TemplateRecord:
        return await self._reader.run(lambda db: _template(db, wanted))

    async def list_templates(self, after_name: str, limit: int) -> list[TemplateRecord]:
        rows = await self._reader.rows(_LATEST_OF_EACH, after_name, limit)
        return [TemplateRecord(*row) for row in rows]

    async def list_versions(self, name: str, after: int, limit: int) -> list[TemplateRecord]:
        query = f"SELECT name, version, time FROM {_VERSIONS} AND version > ?3 ORDER BY 2 LIMIT ?4"
        return [
            TemplateRecord(*row) for row in await self._reader.rows(query, name, 0, after, limit)
        ]

    async def delete_template(self, unwanted: TemplateRef, receipt: Receipt) -> Receipt:
        def delete(db: Connection) -> None:
            if not db.execute(_DELETE_VERSIONS, unwanted).rowcount:
                raise unwanted.not_found()
            for (schedule,) in db.execute(_ORPHANED_SCHEDULE, (unwanted.name,)).fetchall():
                raise WrongStateError(f"the schedule {quote(schedule)} needs this template")

        return await self._writer.run(once(receipt, delete))

    async def save_schedule(self, schedule: ScheduleRecord, receipt: Receipt) -> Receipt:
        def save(db: Connection) -> None:
            _template(db, TemplateRef(schedule.template, schedule.version))
            db.execute(_SAVE_SCHEDULE, schedule)

        return await self._writer.run(once(receipt, save))

    async def list_schedules(self, from_name: str, limit: int) -> list[ScheduleRecord]:
        query = "SELECT * FROM schedules WHERE name >= ? ORDER BY name LIMIT ?"
        return [ScheduleRecord(*row) for row in await self._reader.rows(query, from_name, limit)]

    async def first_schedule(self) -> ScheduleRecord | None:
        query = "SELECT * FROM schedules WHERE next_time > 0 ORDER BY next_time LIMIT 1"
        return next((ScheduleRecord(*row) for row in await self._reader.rows(query)), None)

    async def note_firing(self, fired: ScheduleRecord, due_time: int) -> None:
        outcome = fired.next_time, fired.last_run_id, fired.last_problem
        await self._writer.rows(_NOTE_FIRING, due_time, *outcome, fired.name)

    async def save_node_types(self, definitions: Mapping[str, bytes]) -> None:
        def save(db: Connection) -> None:
            db.executemany("INSERT OR REPLACE INTO node_types VALUES (?, ?)", definitions.items())

        await self._writer.run(once(Receipt("", b""), save))

    async def read_node_types(self) -> dict[str, bytes]:
        return dict(await self._reader.rows("SELECT name, definition FROM node_types"))

    async def delete_node_type(self, name: str, receipt: Receipt) -> Receipt:
        def delete(db: Connection) -> None:
            if not db.execute("DELETE FROM node_types WHERE name = ?", (name,)).rowcount:
                raise NotFoundError(f"there is no node type {quote(name)}")

        return await self._writer.run(once(receipt, delete))

    async def read_cached(self, key: bytes, since: int, now: int) -> tuple[bytes, bytes] | None:
        query = "SELECT output, metadata FROM cache WHERE key = ? AND time > ? AND expiry > ?"
        return next(iter(await self._reader.rows(query, key, since, now)), None)

    async def write_cached(
        self, key: bytes, output: bytes, metadata: bytes, time: int, expiry: int
    ) -> None:
        def write(db: Connection) -> None:
            with db:
                db.execute("BEGIN IMMEDIATE")
                db.execute(_DROP_EXPIRED, (time,))
                row = key, time, expiry, output, metadata
                db.execute("INSERT OR REPLACE INTO cache VALUES (?, ?, ?, ?, ?)", row)

        await self._writer.run(write)

    async def delete_schedule(self, name: str, receipt: Receipt) -> Receipt:
        def delete(db: Connection) -> None:
            if not db.execute("DELETE FROM schedules WHERE name = ?", (name,)).rowcount:
                raise NotFoundError(f"there is no schedule {quote(name)}")

        return await self._writer.run(once(receipt, delete))


def _find_template(db: Connection, wanted: TemplateRef) -> TemplateRecord | None:
    rows = db.execute(f"SELECT * FROM {_VERSIONS} ORDER BY version DESC LIMIT 1", wanted).fetchall()
    return TemplateRecord(*rows[0]) if rows else None


def _template(db: Connection, wanted: TemplateRef) -> TemplateRecord:
    if found := _find_template(db, wanted):
        return found
    raise wanted.not_found()
