import asyncio
import shutil

import pytest

from dagwire_cli.commands import stores
from dagwire_cli.exits import UsageError
from dagwire_server.base.errors import StartupError
from dagwire_server.store.database import TokenRecord
from dagwire_server.store.idempotency import IdempotencyRecord
from dagwire_server.store.log import RunFilter
from dagwire_server.store.metadata import ScheduleRecord, TemplateRef
from dagwire_server.store.moving import move_store
from dagwire_server.store.opening import open_database
from tests.store.appends import (
    AWKWARD,
    NO_REQUEST_ID,
    append,
    commit,
    ended,
    joined,
    limit_request,
    question,
)
from tests.stored import query

NAMESPACES = ["default", "a-team"]


@pytest.fixture
async def source(tmp_path):
    """A store with something in every table, and all that can be read from it."""
    path = tmp_path / "store.db"
    database = await open_database(str(path))
    await database.token_store.save_token(TokenRecord("a-team", "ci", 2, b"hash", 1), NO_REQUEST_ID)
    for namespace in NAMESPACES:
        store = await joined(database, namespace)
        first = append("a", request_id=AWKWARD, name=namespace, team=AWKWARD)
        first.values, first.waits = {"v": b"\0"}, {"x": question("x", "ann")}
        await commit(store, first, ended("b"), ended("expired"))
        await store.delete_runs(["expired"], NO_REQUEST_ID, expired=True)
        await store.admit([limit_request("a", "x", limit=1, interval=1)], 1)
        await store.metadata_store.save_template("t", AWKWARD, 1, IdempotencyRecord("saved", b""))
        await store.metadata_store.save_schedule(
            ScheduleRecord("s", "t", 0, "", "", True, 5), NO_REQUEST_ID
        )
        await store.metadata_store.save_node_types({"type": b"definition"})
        await store.metadata_store.write_cached(b"key", b"output", b"", 1, 9)
    query(path, "UPDATE runs SET format = 1 WHERE run_id = 'b'")
    contents = await read_everything(database)
    await database.close()
    return path, contents


async def read_everything(database):
    found = [await database.token_store.list_tokens(), await database.token_store.list_namespaces()]
    for namespace in NAMESPACES:
        store = await joined(database, namespace)
        found += await asyncio.gather(
            store.head(),
            store.horizon(),
            store.outdated_runs(9),
            store.read_all(0),
            store.read_plan("a"),
            store.read_value("a", "v"),
            store.list_runs(RunFilter(labels={"team": AWKWARD}), "", 9),
            store.due_runs(0, ()),
            store.list_approvals("", "ann", ("", ""), 9),
            store.find_request(AWKWARD),
            store.metadata_store.read_template(TemplateRef("t")),
            store.metadata_store.first_schedule(),
            store.metadata_store.read_node_types(),
            store.metadata_store.read_cached(b"key", 0, 0),
        )
    return found


async def test_a_store_is_moved_whole_and_goes_on(source, postgres_url, connect, replica, capfd):
    path, contents = source
    await (await open_database(postgres_url)).close()
    await asyncio.to_thread(stores.migrate, url=postgres_url, store=str(path))
    assert "a-team: 2" in capfd.readouterr().out
    with pytest.raises(StartupError, match="not empty"):
        await move_store(path, postgres_url)
    with pytest.raises(StartupError, match="was migrated to PostgreSQL"):
        await open_database(str(path))
    assert await read_everything(await connect(postgres_url)) == contents
    store, later = await replica(), append("a", 3)
    await store.cluster.claim("a")
    await commit(store, later)
    assert later.entries[0].position == 7
    assert (await store.admit([limit_request("a", "y", limit=1)], 0))[0].admitted == 0


async def test_a_move_that_fails_leaves_nothing(source, postgres_url):
    path, _ = source
    query(path.with_name("store.db.namespaces") / "a-team.db", "UPDATE cache SET expiry = 1e30")
    with pytest.raises(StartupError, match="cannot move"):
        await move_store(path, postgres_url)
    assert query(postgres_url, "SELECT FROM pg_namespace WHERE nspname LIKE 'dagwire%'") == []
    await (await open_database(str(path))).close()


async def test_neither_end_of_a_move_may_be_in_use(source, postgres_url, connect, replica):
    path, _ = source
    await replica()
    with pytest.raises(StartupError, match="a server is using"):
        await move_store(path, postgres_url)
    await connect(str(path))
    with pytest.raises(StartupError, match="locked"):
        await move_store(path, postgres_url)


async def test_a_store_that_lacks_a_namespaces_file_is_not_moved(source, postgres_url):
    path, _ = source
    shutil.rmtree(f"{path}.namespaces")
    with pytest.raises(StartupError, match="the namespace a-team has no file"):
        await move_store(path, postgres_url)


async def test_a_backup_has_every_namespace_and_is_private(source, tmp_path, connect):
    path, contents = source
    await connect(str(path))
    (folder := tmp_path / "backups").mkdir()
    stores.backup(destination=folder / "copy.db", store=str(path))
    modes = {each.name: each.stat().st_mode & 0o777 for each in folder.rglob("*")}
    assert modes == {"copy.db": 0o600, "copy.db.namespaces": 0o700, "a-team.db": 0o600}
    assert await read_everything(await connect(str(folder / "copy.db"))) == contents


def test_a_backup_of_postgres_is_left_to_pg_dump(tmp_path):
    with pytest.raises(UsageError, match="pg_dump"):
        stores.backup(destination=tmp_path / "copy.db", store="postgresql:///runs")
