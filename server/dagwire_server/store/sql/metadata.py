"""Templates, schedules, node types and cached results."""

from collections.abc import Collection, Mapping

from dagwire_server.base.errors import NotFoundError, WrongStateError
from dagwire_server.base.values import quote
from dagwire_server.store.blobs.ids import ids_in_document
from dagwire_server.store.idempotency import IdempotencyRecord
from dagwire_server.store.metadata import ScheduleRecord, TemplateRecord, TemplateRef
from dagwire_server.store.sql.blob_references import (
    add_references,
    cache_owner,
    release,
    schedule_owner,
    template_owner,
)
from dagwire_server.store.sql.dialect import Dialect, Row, Steps, change, select
from dagwire_server.store.sql.idempotency import once
from dagwire_server.store.sql.rows import parameters

_IS_WANTED = "name = $1 AND (version = $2 OR $2 = 0) AND document IS NOT NULL"
_FIND_TEMPLATE = f"""
    SELECT name, version, time, document FROM ns.templates WHERE {_IS_WANTED}
    ORDER BY version DESC LIMIT 1
"""
_VERSIONS = f"""
    SELECT name, version, time FROM ns.templates WHERE {_IS_WANTED} AND version > $3
    ORDER BY version LIMIT $4
"""
_LATEST_OF_EACH = """
    SELECT name, version, time FROM ns.templates AS latest WHERE name > $1 AND version = (
        SELECT max(version) FROM ns.templates WHERE name = latest.name AND document IS NOT NULL)
    ORDER BY name LIMIT $2
"""
_NEXT_VERSION = "SELECT coalesce(max(version), 0) + 1 FROM ns.templates WHERE name = $1"
_ADD_VERSION = "INSERT INTO ns.templates (name, version, time, document) VALUES ($1, $2, $3, $4)"
_DELETE_VERSIONS = f"UPDATE ns.templates SET document = NULL WHERE {_IS_WANTED} RETURNING version"
_ORPHANED_SCHEDULE = """
    SELECT name FROM ns.schedules WHERE template = $1 AND NOT EXISTS (
        SELECT 1 FROM ns.templates WHERE templates.name = template
        AND schedules.version IN (0, templates.version) AND document IS NOT NULL)
    ORDER BY name LIMIT 1
"""
_SCHEDULE_COLUMNS = ", ".join(ScheduleRecord._fields)
_SCHEDULES = f"SELECT {_SCHEDULE_COLUMNS} FROM ns.schedules"
_SAVE_SCHEDULE = f"""
    INSERT INTO ns.schedules AS saved ({_SCHEDULE_COLUMNS})
    VALUES {parameters(ScheduleRecord._fields)}
    ON CONFLICT (name) DO UPDATE SET
        template = excluded.template, version = excluded.version, cron = excluded.cron,
        time_zone = excluded.time_zone, allow_overlap = excluded.allow_overlap,
        input_json = excluded.input_json, author = excluded.author,
        next_time = CASE
            WHEN saved.cron = excluded.cron AND saved.time_zone = excluded.time_zone
                AND saved.next_time > 0
            THEN saved.next_time ELSE excluded.next_time END
"""
_NOTE_FIRING = """
    UPDATE ns.schedules SET next_time = CASE WHEN next_time = $1 THEN $2 ELSE next_time END,
        last_run_id = $3, last_problem = $4
    WHERE name = $5
"""
_SAVE_NODE_TYPE = """
    INSERT INTO ns.node_types (name, definition) VALUES ($1, $2)
    ON CONFLICT (name) DO UPDATE SET definition = excluded.definition
"""
_READ_CACHED = "SELECT output, metadata FROM ns.cache WHERE key = $1 AND time > $2 AND expiry > $3"
_WRITE_CACHED = """
    INSERT INTO ns.cache (key, time, expiry, output, metadata) VALUES ($1, $2, $3, $4, $5)
    ON CONFLICT (key) DO UPDATE SET
        time = excluded.time, expiry = excluded.expiry,
        output = excluded.output, metadata = excluded.metadata
"""
_DROP_EXPIRED = """
    DELETE FROM ns.cache WHERE key IN (SELECT key FROM ns.cache WHERE expiry <= $1 LIMIT 16 {})
"""


class SqlMetadataStore:
    def __init__(self, sql: Dialect) -> None:
        self._sql = sql

    async def save_template(
        self, name: str, document: str, time: int, idempotency: IdempotencyRecord
    ) -> IdempotencyRecord:
        def save() -> Steps[str]:
            for _, version, _, latest in (yield from select(_FIND_TEMPLATE, name, 0)):
                if latest == document:
                    return str(version)
            ((version,),) = yield from select(_NEXT_VERSION, name)
            yield from change(_ADD_VERSION, name, version, time, document)
            owner = template_owner(name, version)
            yield from add_references(self._sql, owner, ids_in_document(document))
            return str(version)

        return await once(self._sql, idempotency, save())

    async def read_template(self, wanted: TemplateRef) -> TemplateRecord:
        return _template(wanted, await self._sql.rows(_FIND_TEMPLATE, *wanted))

    async def list_templates(self, after_name: str, limit: int) -> list[TemplateRecord]:
        rows = await self._sql.rows(_LATEST_OF_EACH, after_name, limit)
        return [TemplateRecord(*row) for row in rows]

    async def list_versions(self, name: str, after: int, limit: int) -> list[TemplateRecord]:
        rows = await self._sql.rows(_VERSIONS, name, 0, after, limit)
        return [TemplateRecord(*row) for row in rows]

    async def delete_template(
        self, unwanted: TemplateRef, idempotency: IdempotencyRecord
    ) -> IdempotencyRecord:
        def delete() -> Steps[None]:
            if not (versions := (yield from select(_DELETE_VERSIONS, *unwanted))):
                raise unwanted.not_found()
            for (schedule,) in (yield from select(_ORPHANED_SCHEDULE, unwanted.name)):
                raise WrongStateError(f"the schedule {quote(schedule)} needs this template")
            for (version,) in versions:
                yield from release(self._sql, template_owner(unwanted.name, version))

        return await once(self._sql, idempotency, delete())

    async def save_schedule(
        self, schedule: ScheduleRecord, idempotency: IdempotencyRecord
    ) -> IdempotencyRecord:
        def save() -> Steps[None]:
            needed = TemplateRef(schedule.template, schedule.version)
            _template(needed, (yield from select(_FIND_TEMPLATE, *needed)))
            yield from change(_SAVE_SCHEDULE, *schedule)
            owner = schedule_owner(schedule.name)
            yield from release(self._sql, owner)
            yield from add_references(self._sql, owner, ids_in_document(schedule.input_json))

        return await once(self._sql, idempotency, save())

    async def list_schedules(self, from_name: str, limit: int) -> list[ScheduleRecord]:
        query = f"{_SCHEDULES} WHERE name >= $1 ORDER BY name LIMIT $2"
        return [ScheduleRecord(*row) for row in await self._sql.rows(query, from_name, limit)]

    async def first_schedule(self) -> ScheduleRecord | None:
        rows = await self._sql.rows(f"{_SCHEDULES} WHERE next_time > 0 ORDER BY next_time LIMIT 1")
        return ScheduleRecord(*rows[0]) if rows else None

    async def note_firing(self, fired: ScheduleRecord, due_time: int) -> None:
        outcome = fired.next_time, fired.last_run_id, fired.last_problem
        await self._sql.transact(change(_NOTE_FIRING, due_time, *outcome, fired.name))

    async def delete_schedule(self, name: str, idempotency: IdempotencyRecord) -> IdempotencyRecord:
        def delete() -> Steps[None]:
            yield from _delete("schedules", "schedule", name)
            yield from release(self._sql, schedule_owner(name))

        return await once(self._sql, idempotency, delete())

    async def save_node_types(self, definitions: Mapping[str, bytes]) -> None:
        def save() -> Steps[None]:
            # Sorted, so that two replicas lock the rows in the same order.
            for definition in sorted(definitions.items()):
                yield from change(_SAVE_NODE_TYPE, *definition)

        await self._sql.transact(save())

    async def read_node_types(self) -> dict[str, bytes]:
        return dict(await self._sql.rows("SELECT name, definition FROM ns.node_types"))

    async def delete_node_type(
        self, name: str, idempotency: IdempotencyRecord
    ) -> IdempotencyRecord:
        return await once(self._sql, idempotency, _delete("node_types", "node type", name))

    async def read_cached(self, key: bytes, since: int, now: int) -> tuple[bytes, bytes] | None:
        return next(iter(await self._sql.rows(_READ_CACHED, key, since, now)), None)

    async def write_cached(
        self,
        key: bytes,
        output: bytes,
        metadata: bytes,
        time: int,
        expiry: int,
        blob_ids: Collection[str] = (),
    ) -> None:
        def write() -> Steps[None]:
            yield from change(_WRITE_CACHED, key, time, expiry, output, metadata)
            yield from add_references(self._sql, cache_owner(key), blob_ids, expiry)
            yield from change(_DROP_EXPIRED.format(self._sql.skip_locked), time)

        await self._sql.transact(write())


def _template(wanted: TemplateRef, found: list[Row]) -> TemplateRecord:
    if not found:
        raise wanted.not_found()
    return TemplateRecord(*found[0])


def _delete(table: str, noun: str, name: str) -> Steps[None]:
    if not (yield from change(f"DELETE FROM ns.{table} WHERE name = $1", name)):
        raise NotFoundError(f"there is no {noun} {quote(name)}")
