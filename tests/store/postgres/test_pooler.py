"""Through a real PgBouncer in transaction mode."""

import asyncio

import pytest

from dagwire_server.base.errors import StartupError
from dagwire_server.store.cluster import NEW_MESSAGES, PeerMessage
from dagwire_server.store.errors import UnreachableError
from dagwire_server.store.moving import move_store
from dagwire_server.store.opening import open_database
from tests import postgres
from tests.conftest import new_database
from tests.store.appends import append, commit, joined, limit_request


@pytest.fixture(scope="module")
def pooled():
    new_database()  # It skips the tests if there is no PostgreSQL.
    with postgres.pgbouncer(postgres.shared_server()) as pooled:
        yield pooled


@pytest.fixture
def pooled_url(pooled, postgres_url):
    return pooled(postgres_url)


async def test_appends_and_keys_need_nothing_of_a_session(pooled_url, postgres_url, replica):
    name = postgres.query(postgres_url, "SELECT current_database()")[0][0]
    postgres.query(postgres_url, f"ALTER DATABASE {name} SET synchronous_commit = off")
    stores = await asyncio.gather(*(replica(pooled_url) for _ in range(3)))

    async def write(number, store):
        for first in range(1, 10, 2):
            await commit(store, append(str(number), first))
        return (await store.admit([limit_request(str(number), "x", limit=2)], 0))[0].admitted

    assert sum(await asyncio.gather(*map(write, range(3), stores, strict=True))) == 2
    assert len((await stores[0].read_all(0)).entries) == 15
    assert await stores[0]._sql.rows("SHOW synchronous_commit") == [("on",)]


async def test_hints_reach_a_replica_that_cannot_listen(pooled_url, replica):
    hints = asyncio.Queue()
    behind, direct = await replica(pooled_url, on_hint=hints.put_nowait), await replica()
    await direct.cluster.send([PeerMessage(1, b"hello")])
    direct.cluster.hint("news")
    heard = set()
    while not {NEW_MESSAGES, "news"} <= heard:
        heard.add(await hints.get())
    assert await behind.cluster.receive() == [(2, b"hello")]


async def test_a_store_can_be_moved_through_it(pooled_url, replica, tmp_path):
    database = await open_database(str(tmp_path / "store.db"))
    await commit(await joined(database), append("a"))
    await database.close()
    assert await move_store(tmp_path / "store.db", pooled_url) == {"default": 1}
    assert len((await (await replica(pooled_url)).read_all(0)).entries) == 1


async def test_a_user_that_it_refuses_is_not_waited_for(pooled_url):
    with pytest.raises(StartupError) as failure:
        await open_database(pooled_url.replace("dagwire@", "stranger@"))
    assert not isinstance(failure.value, UnreachableError)
