import asyncio
import json

import pytest

from dagwire_server.base.errors import StartupError
from dagwire_server.store.opening import open_database, without_password
from dagwire_server.store.postgres import store as postgres_store
from tests import postgres
from tests.formats.archive import pack, unpack
from tests.postgres import query
from tests.store.appends import append, commit


async def test_replicas_may_start_together_on_an_empty_database(replica):
    stores = await asyncio.gather(*(replica(namespace="team") for _ in range(4)))
    assert sorted(store.cluster.replica for store in stores) == [1, 2, 3, 4]


async def test_a_restored_dump_goes_on_after_its_last_position(replica, postgres_url, tmp_path):
    await commit(original := await replica(), append("a"))
    head, copy = await original.head(), postgres.shared_server().new_database()
    pack(postgres_url, tmp_path)
    unpack(tmp_path, copy)
    await commit(restored := await replica(copy), append("b"))
    assert [entry.run_id for entry in (await restored.read_all(head)).entries] == ["b"]


async def test_a_database_that_cannot_serve_is_refused_with_the_reason(postgres_url):
    query(postgres_url, "CREATE SCHEMA dagwire_default CREATE TABLE mine (x int)")
    server = postgres.shared_server()
    for url, words in [
        (postgres_url, "another program's"),
        (server.new_database("TEMPLATE template0 ENCODING 'LATIN1'"), "UTF8"),
        (server.url("absent"), '"absent" does not exist'),
        ("mysql://me@/runs", "postgresql://"),
    ]:
        with pytest.raises(StartupError, match=words):
            await open_database(url)


@pytest.mark.parametrize(
    "url",
    [
        "postgres://me:hunter2@/runs?host={}",
        "postgresql:///runs?host={}&password=hunter2",
        "postgresql:///runs?host={}&hunter2",
        "postgresql://me:1/hunter2@/runs?host={}",
        "postgresql://me:hunter2?a=hunter2@/runs?host={}",
        "postgresql://me:a@hunter2@/runs?host={}",
        "postgresql://me:hunter2@/runs?host={}&sslmode=hunter2",
        "postgresql://me:hunter2@/runs?host={}&port=hunter2",
    ],
)
async def test_no_failure_to_start_shows_the_password(url, tmp_path):
    with pytest.raises(StartupError) as failure:
        await open_database(url.format(tmp_path))
    assert "hunter2" not in str(failure.value)


def test_a_store_is_named_without_its_password():
    url = "postgresql://me:hunter2@db:5432/runs?password=hunter2"
    assert without_password(url) == "postgresql://db:5432/runs"


async def test_indexed_text_is_in_the_order_of_bytes_whatever_the_locale(replica, postgres_url):
    await replica()
    others = """
        SELECT indexrelid::regclass::text FROM pg_index JOIN pg_class ON oid = indrelid
        WHERE relnamespace = 'dagwire_default'::regnamespace
            AND (SELECT oid FROM pg_collation WHERE collname = 'default') = ANY(indcollation)
    """
    assert query(postgres_url, others) == []


async def test_looking_for_due_runs_reads_no_others(replica, postgres_url):
    store = await replica()
    await commit(store, append("due", wake=1))
    fill = """
        INSERT INTO runs SELECT n, '', '{}', 1, 1, 1, 0, (ARRAY[NULL, 0, 9])[n % 3 + 1], 1, 2
        FROM generate_series(1, 30000) AS n
    """
    query(postgres_url, fill)
    assert await store.due_runs(1, ()) == ["due"]
    explain = f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {postgres_store._DUE}"
    ((report,),) = await store._sql.rows(explain, 1, 2, [])
    plan = json.loads(report)[0]["Plan"]
    assert plan["Shared Hit Blocks"] + plan["Shared Read Blocks"] < 20
