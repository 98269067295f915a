import asyncio
from pathlib import Path

import pytest

from dagwire_server.base.errors import StartupError
from dagwire_server.store.errors import StoreError
from dagwire_server.store.log import UpgradedRun
from dagwire_server.store.opening import is_postgres_url, open_database
from dagwire_server.store.postgres import schemas
from dagwire_server.store.sql.upgrade import OUTDATED_RUNS
from dagwire_server.store.sqlite import file
from dagwire_server.store.sqlite.dialect import translate
from tests.store.appends import append, commit, joined, question, timer
from tests.stored import query


def tables_at(location):
    return location if is_postgres_url(location) else Path(location)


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
    assert query(tables_at(location), "SELECT * FROM copied") == [("a",)]
    with pytest.raises(StartupError, match="upgrade"):
        await open_database(location)


async def test_the_first_formats_runs_are_outdated_and_keep_their_approvals(
    location, connect, monkeypatch
):
    with monkeypatch.context() as earlier:
        for module in (schemas, file):
            earlier.setattr(module, "MIGRATIONS", module.MIGRATIONS[:1])
        await (await open_database(location)).close()
    tables, asked = tables_at(location), question("x")
    rest = ", 0, 1" if is_postgres_url(location) else ""
    query(tables, f"INSERT INTO runs VALUES ('old', 'Old', '{{}}', 1, 1, 1, 0, NULL{rest})")
    query(tables, "INSERT INTO approvals VALUES ('old', 'x', ?)", asked.SerializeToString())
    store = await joined(await connect(location))
    await commit(store, append("new"))
    assert await store.list_approvals("", "", ("", ""), 9) == ([("Old", asked)], False)
    if store.cluster:
        await store.cluster.claim("old")
    await commit(store, append("old", 3))
    assert await store.outdated_runs(9) == ["old"]


async def test_a_run_is_upgraded_in_place_and_only_once(store, location):
    first, tables = append("a"), tables_at(location)
    first.waits = {"x": question("x", "ann")}
    await commit(store, first, append("b"))
    await commit(store, append("a", 3))
    query(tables, "UPDATE runs SET format = 1")
    assert await store.outdated_runs(1) == ["a"]
    waits = {"y": question("y", "bob"), "t": timer("t", 5)}
    upgraded = UpgradedRun("a", {2: b"new"}, {"v": b"value"}, waits)
    await asyncio.gather(store.upgrade_runs([upgraded]), store.upgrade_runs([upgraded]))
    await store.upgrade_runs([UpgradedRun(id, {2: b"late"}, {}, waits) for id in ("a", "gone")])
    entries, _ = await store.read_run("a", 0)
    assert [entry.events for entry in entries] == [b"new", b"events"]
    assert entries[0].position == first.entries[0].position
    assert await store.read_value("a", "v") == b"value"
    assert await store.outdated_runs(9) == ["b"]
    rows = query(tables, "SELECT node_id, kind, key, due FROM waits ORDER BY node_id")
    assert rows == [("t", 1, "", 5), ("y", 3, "id", 0)]
    assert query(tables, "SELECT approver FROM approvers") == [("bob",)]


async def test_outdated_runs_are_found_by_their_own_index(store, location):
    explain = "EXPLAIN" if store.cluster else "EXPLAIN QUERY PLAN"
    statement = translate(OUTDATED_RUNS).replace("?1", "9")
    assert "runs_outdated" in str(query(tables_at(location), f"{explain} {statement}"))


async def test_a_replica_of_the_first_format_is_shut_out(postgres_url, connect, monkeypatch):
    join = "INSERT INTO ns.leases (duration, public_key) VALUES ('1 hour', '')"
    with monkeypatch.context() as earlier:
        earlier.setattr(schemas, "MIGRATIONS", schemas.MIGRATIONS[:1])
        old = await (await connect(postgres_url))._database.store("default")
    await old._sql.rows(join)
    await connect(postgres_url)
    assert query(postgres_url, "TABLE leases") == []
    with pytest.raises(StoreError, match="duration"):
        await old._sql.rows(join)
