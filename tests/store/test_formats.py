from pathlib import Path

import pytest

from dagwire_server.base.errors import StartupError
from dagwire_server.store.opening import is_postgres_url, open_database
from dagwire_server.store.postgres import schemas
from dagwire_server.store.sqlite import file
from tests.store.appends import append, commit, joined
from tests.stored import query


def test_both_databases_have_the_same_format():
    assert len(schemas.MIGRATIONS) == len(file.MIGRATIONS)


async def test_a_later_migration_is_applied_once_and_then_shuts_out_earlier_servers(
    location, monkeypatch
):
    database = await open_database(location)
    await commit(await joined(database), append("a"))
    await database.close()
    with monkeypatch.context() as later:
        for module in (schemas, file):
            added = "CREATE TABLE copied AS SELECT run_id FROM runs;"
            later.setattr(module, "MIGRATIONS", [*module.MIGRATIONS, added])
        for _ in range(2):
            await (await open_database(location)).close()
    store = location if is_postgres_url(location) else Path(location)
    assert query(store, "SELECT * FROM copied") == [("a",)]
    with pytest.raises(StartupError, match="upgrade"):
        await open_database(location)
