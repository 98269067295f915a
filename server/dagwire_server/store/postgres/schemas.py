"""Each namespace has a schema, which the first replica to need it makes or brings up to date."""

import hashlib
import re
from pathlib import Path

from dagwire_server.base.errors import StartupError
from dagwire_server.store.database import DEFAULT_NAMESPACE
from dagwire_server.store.postgres.pool import Connection
from dagwire_server.store.sql.migrations import missing_migrations, read_migrations

MIGRATIONS = read_migrations(Path(__file__).with_name("migrations"))
_OLDEST_VERSION = 13
_LOCK = int.from_bytes(b"DAGW")
# With a transaction id, a replica that freezes here is found by the others' listeners.
_TAKE_TURN = f"SELECT pg_advisory_xact_lock({_LOCK}), pg_current_xact_id()"
_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = $1"


def schema_of(namespace: str) -> str:
    """A name that needs no quotes, and fits in PostgreSQL's 63 bytes."""
    plain = re.sub(r"[^a-z0-9]", "_", namespace)[:36]
    if plain == namespace and "__" not in plain:
        return f"dagwire_{plain}"
    return f"dagwire_{plain}__{hashlib.sha256(namespace.encode()).hexdigest()[:16]}"


SHARED_SCHEMA = schema_of(DEFAULT_NAMESPACE)
"""It also has the tables that concern all namespaces."""


def check_server(connection: Connection, store: str) -> None:
    """Raises StartupError."""
    if (version := connection.get_server_version().major) < _OLDEST_VERSION:
        raise StartupError(f"{store} is PostgreSQL {version}: {_OLDEST_VERSION} or later is needed")
    if (encoding := connection.get_settings().server_encoding) != "UTF8":
        raise StartupError(f"{store} has the encoding {encoding}: create it with ENCODING 'UTF8'")


async def prepare_schema(connection: Connection, schema: str, store: str) -> None:
    """Within a transaction, which then excludes all others that do this. Raises StartupError."""
    await connection.execute(_TAKE_TURN)
    tables = {name for (name,) in await connection.fetch(_TABLES, schema)}
    if not tables:
        # Even with IF NOT EXISTS this needs a right that a schema's owner may lack.
        if not await connection.fetchval("SELECT to_regnamespace($1) IS NOT NULL", schema):
            await connection.execute(f"CREATE SCHEMA {schema}")
        await connection.execute(f"CREATE TABLE {schema}.format AS SELECT 0 AS version")
    elif "format" not in tables:
        raise StartupError(f"the schema {schema} of {store} is another program's, not Dagwire's")
    version = await connection.fetchval(f"SELECT version FROM {schema}.format")
    for number, migration in missing_migrations(MIGRATIONS, version, store):
        await connection.execute(
            f"SET LOCAL search_path = {schema}; {migration}\nUPDATE format SET version = {number}"
        )


async def is_served(connection: Connection) -> bool:
    """Whether a server is alive. The shared schema must be up to date."""
    alive = f"SELECT FROM {SHARED_SCHEMA}.servers WHERE renewed + duration > now()"
    return bool(await connection.fetchval(f"SELECT EXISTS ({alive})"))
