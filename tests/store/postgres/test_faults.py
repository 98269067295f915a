import asyncio

import asyncpg
import pytest

from dagwire_server.store.cluster import POLL, LeaseLostError
from dagwire_server.store.errors import StoreError
from dagwire_server.store.postgres.connection import APPLICATION
from dagwire_server.store.postgres.pool import as_store_errors
from tests.postgres import query
from tests.store.appends import LONG_LEASE_MS, append, bare, commit, ended

# An append waits for this when it has its locks and its positions, just before its commit.
HOLD_COMMITS = "BEGIN; SELECT pg_advisory_xact_lock(7), pg_current_xact_id()"
DELAY_COMMITS = """
    CREATE FUNCTION delay() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN NULL; END';
    CREATE TRIGGER delay AFTER INSERT ON dagwire_default.log FOR EACH ROW
        WHEN (NEW.run_id != 'prompt') EXECUTE FUNCTION delay()
"""


@pytest.fixture
async def bystander(postgres_url):
    connection = await asyncpg.connect(postgres_url)
    yield connection
    await connection.close()


async def until_blocked(bystander, count):
    blocked = """
        SELECT count(DISTINCT pid) FROM pg_locks WHERE NOT granted AND pid IN (
            SELECT pid FROM pg_locks JOIN pg_database ON oid = database
            WHERE datname = current_database())
    """
    while await bystander.fetchval(blocked) < count:
        await asyncio.sleep(0.005)


async def test_an_append_that_takes_its_lock_late_unsettles_nothing(replica, bystander):
    store = await replica()
    await commit(store, append("a"))
    head = await store.head()
    async with bystander.transaction():
        # It holds the locks of an append that read the sequence before that commit.
        await bystander.execute(
            f"SELECT pg_advisory_xact_lock_shared({ord('D') << 56}) FROM dagwire_default.positions"
        )
        assert [entry.position for entry in (await store.read_all(0)).entries] == [head]
        await commit(store, append("b"))
        assert (await store.read_all(head)).entries == []
    assert [entry.run_id for entry in (await store.read_all(head)).entries] == ["b"]


async def abandon(store, appends, bystander):
    """Leaves their statement running in the database, until the bystander commits."""
    await bystander.execute(DELAY_COMMITS)
    await bystander.execute(HOLD_COMMITS)
    sending = asyncio.create_task(store.append(appends, resend=False))
    await until_blocked(bystander, 1)
    sending.cancel()
    await asyncio.wait([sending])


async def test_a_resend_waits_for_a_first_statement_that_is_still_running(replica, bystander):
    store = await replica()
    await commit(store, append("old"), append("given"), append("parting"))
    appends = [append("new", request_id="r"), append("old", 3), append("parting", 3)]
    appends[2].hands_over = True
    appends.append(bare("given", hands_over=True))
    before = await store.head()
    await abandon(store, appends, bystander)
    resending = asyncio.create_task(store.append(appends, resend=True))
    await until_blocked(bystander, 2)
    await bystander.execute("COMMIT")
    assert await resending == [None] * 4
    assert (await store.read_all(before)).entries == [each.entries[0] for each in appends[:3]]


@pytest.mark.parametrize("lands", [True, False])
async def test_a_late_commit_holds_up_no_other_and_no_reader_skips_it(replica, bystander, lands):
    slow, quick, foreign = await replica(), await replica(), await replica(namespace="other")
    await commit(foreign, append("a"))
    await abandon(slow, [append("late")], bystander)
    await commit(quick, append("prompt"))
    assert (await quick.read_all(0)).entries == []
    assert await quick.cluster.changes(0) == (0, {"prompt"})
    assert len((await foreign.read_all(0)).entries) == 1
    head = asyncio.create_task(quick.head())
    if not lands:
        await bystander.execute("""
            SELECT pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE datname = current_database() AND wait_event = 'advisory'
        """)
        await head
    await bystander.execute("COMMIT")
    head, (entries, _) = await head, await quick.read_all(0)
    assert [entry.run_id for entry in entries] == ["late"] * lands + ["prompt"]
    assert entries[-1].position == head


async def test_another_programs_long_transaction_holds_up_no_reader(replica, bystander):
    store = await replica()
    await bystander.execute(f"{HOLD_COMMITS}; SELECT last_value FROM dagwire_default.positions")
    await commit(store, append("a"))
    assert len((await store.read_all(0)).entries) == 1


async def test_positions_go_on_rising_in_a_copy_that_lacks_the_sequence(replica, postgres_url):
    await commit(await replica(), append("a"))
    query(postgres_url, "SELECT setval('positions', 0)")
    await commit(store := await replica(), append("b"))
    assert [entry.run_id for entry in (await store.read_all(0)).entries] == ["a", "b"]


async def test_a_resend_does_not_take_back_a_run_that_another_has_claimed(replica):
    first, second = await replica(), await replica()
    await commit(first, append("a"), append("b"))
    parting = [bare("a", hands_over=True), append("b", 3, wake=50)]
    await commit(first, *parting)
    assert [await second.cluster.claim(run) for run in "ab"] == [2, 2]
    assert await first.append(parting, resend=True) == [None, None]
    assert [await first.cluster.claim(run) for run in "ab"] == [2, 2]


async def test_a_resend_belongs_to_the_lease_of_its_first_sending(replica):
    store = await replica()
    await commit(store, append("a"))
    await store.cluster.join(LONG_LEASE_MS, print)
    (outcome,) = await store.append([append("a")], resend=True)
    assert isinstance(outcome, LeaseLostError)
    await commit(store, append("b"))


async def test_a_run_is_not_taken_over_in_the_middle_of_an_append(replica, bystander):
    brief, other = await replica(lease_ms=1), await replica()
    await commit(brief, append("busy"), ended("retried"))
    await abandon(brief, [append("busy", 3), append("retried", 3)], bystander)
    while await bystander.fetchval("SELECT count(*) FROM dagwire_default.servers") > 1:
        await asyncio.sleep(0.02)
    assert [*await other.cluster.exchange_notices(b"")] == [1]
    claiming = asyncio.create_task(other.cluster.claim("retried"))
    await until_blocked(bystander, 2)
    await bystander.execute("COMMIT")
    assert await claiming == 1
    while await other.cluster.exchange_notices(b""):
        pass
    assert await other.cluster.claim("busy") == 2
    assert (await other.last_entry("busy")).first_sequence == 3


async def test_a_replica_that_freezes_between_prepare_and_execute_is_cut_off(replica, postgres_url):
    store = await replica()
    frozen = await asyncpg.connect(postgres_url, server_settings={"application_name": APPLICATION})
    await commit(store, append("a"))
    await frozen.execute("BEGIN; SELECT FROM dagwire_default.runs FOR UPDATE")
    await frozen.prepare("SELECT 1")
    await commit(store, append("a", 3))
    with pytest.raises(StoreError), as_store_errors():
        await frozen.execute("COMMIT")


@pytest.mark.parametrize("end", ["stop", "kill"])
async def test_a_restart_of_postgres_costs_no_commit_and_no_lease(own_postgres, replica, end):
    url = own_postgres.new_database()
    query(url, "ALTER ROLE dagwire SET synchronous_commit = off")
    hints = asyncio.Queue()
    first, second = await replica(url), await replica(url, on_hint=hints.put_nowait)
    # As if the database were to stay down for longer than their leases.
    query(url, "UPDATE servers SET renewed = now() - interval '1 day'")
    query(url, "UPDATE recovery SET time = now() - interval '1 day'")
    await commit(first, append("a"))
    await asyncio.to_thread(getattr(own_postgres, end))
    for call in (
        first.head(),
        first.append([append("a", 3)], resend=False),
        first.cluster.exchange_notices(b""),
    ):
        with pytest.raises(StoreError):
            await call
    first.cluster.hint("lost")
    await asyncio.to_thread(own_postgres.start)
    assert await first.append([append("a", 3)], resend=True) == [None]
    assert len((await first.read_run("a", 0)).entries) == 2
    while query(url, "SELECT FROM servers WHERE renewed < now() - interval '1 hour'"):
        await asyncio.sleep(0.02)
    assert [*await first.cluster.exchange_notices(b"")] == [2]
    assert await hints.get() == POLL
    while await hints.get() != "heard":
        first.cluster.hint("heard")
    assert second.cluster.is_sure_of_lease
