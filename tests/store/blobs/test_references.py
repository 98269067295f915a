import asyncio
import json

import asyncpg
import pytest

from dagwire_server.store.errors import StoreError
from dagwire_server.store.metadata import ScheduleRecord, TemplateRef
from dagwire_server.store.sql import purging
from dagwire_server.store.sql import store as sql_store
from tests.store.appends import NO_REQUEST_ID, commit, ended
from tests.store.blobs.samples import HOUR, MIB, delete, file, naming, now, saved, whole


@pytest.fixture
def blobs():
    return ""


async def test_a_blob_goes_with_the_last_thing_that_names_it(store, held):
    metadata = store.metadata_store
    ids = shared, planned, quoted, templated, scheduled, cached = [
        await saved(store) for _ in "123456"
    ]
    first = naming("a", shared, "0" * 32, v=json.dumps(file(quoted)).encode())
    first.plan = file(planned).encode()
    await commit(store, first, naming("b", shared))
    document = f"input:\n  $blob: # a comment\n    '{templated}'"
    await metadata.save_template("t", document, 1, NO_REQUEST_ID)
    await metadata.save_template("t", "{}", 1, NO_REQUEST_ID)
    schedule = ScheduleRecord("s", "t", 0, "", "", True, input_json=file(scheduled))
    for _ in "12":
        await metadata.save_schedule(schedule, NO_REQUEST_ID)
    await metadata.write_cached(b"key", file(cached).encode(), b"", 1, now() + 48 * HOUR, [cached])

    async def gone(hours=0):
        await store.collect(now() + hours * HOUR)
        return set(ids) - held()

    assert await gone(25) == set()
    await delete(store, "a")
    assert await gone() == {planned, quoted}
    await delete(store, "b")
    await metadata.delete_template(TemplateRef("t", 1), NO_REQUEST_ID)
    assert await gone() == {planned, quoted, shared, templated}
    await metadata.delete_schedule("s", NO_REQUEST_ID)
    assert await gone() == set(ids) - {cached}
    assert await gone(49) == set(ids)


async def test_an_upload_keeps_its_day_and_what_a_run_made_goes_with_it(store, held):
    upload, made = await saved(store), await saved(store)
    maker, user = naming("maker", upload, made), naming("user", upload)
    maker.plan, user.plan = json.dumps({"id": f"\n{upload}"}).encode(), file(made).encode()
    await commit(store, maker)
    await commit(store, naming("maker", upload, first=3))
    user.entries[0].events = b"nothing"
    await commit(store, user)
    await delete(store, "maker")
    await store.collect(now())
    assert held() == {upload, made}
    await delete(store, "user")
    await store.collect(now())
    assert held() == {upload} and await store.blobs.size(upload) == 5
    assert await store.collect(now() + 25 * HOUR) is None


@pytest.mark.parametrize("rest", ["", "$blob".ljust(MIB)], ids=["small", "large"])
async def test_a_run_keeps_a_file_whose_bare_id_is_in_its_input(store, held, rest):
    named, part_of_a_hash, run = await saved(store), await saved(store), ended("a")
    run.plan = json.dumps({"input": [named, part_of_a_hash * 2, rest]}).encode()
    await commit(store, run)
    await store.collect(now() + 48 * HOUR)
    assert held() == {named}


async def test_a_blob_that_was_just_let_go_can_still_be_named(store):
    blob_id, before = await saved(store), now()
    await commit(store, naming("a", blob_id))
    await delete(store, "a")
    await store.collect(before)
    assert await store.blobs.size(blob_id) is None
    await commit(store, naming("fork", blob_id))
    assert await store.collect(now() + HOUR) is None
    assert await whole(store.blobs.read(blob_id)) == b"bytes"


async def test_a_write_that_outlasts_its_day_fails_and_leaves_nothing(store, held):
    async def slow():
        yield bytes(MIB)
        await store.collect(now() + 25 * HOUR)
        yield b"late"

    with pytest.raises(StoreError, match="more than a day"):
        await store.blobs.write(slow())
    await store.collect(now())
    assert held() == set()


@pytest.mark.parametrize("location", ["postgresql"], indirect=True)
@pytest.mark.parametrize("namer_is_first", [True, False])
async def test_of_a_namer_and_another_replicas_collector_one_wins_whole(
    store, replica, location, sql, held, namer_is_first
):
    blob_id, other = await saved(store), await replica()
    calls = [lambda: commit(store, naming("a", blob_id)), lambda: other.collect(now() + 25 * HOUR)]
    blocker, tasks = await asyncpg.connect(location), []
    async with blocker.transaction():
        await blocker.execute("SELECT FROM dagwire_default.blobs FOR UPDATE")
        for call in calls if namer_is_first else reversed(calls):
            tasks.append(asyncio.create_task(call()))
            waiting = "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = "
            while len(sql(f"{waiting} current_database()")) < len(tasks):
                await asyncio.sleep(0.005)
    await blocker.close()
    await asyncio.gather(*tasks)
    owners = [owner for (owner,) in sql("SELECT owner FROM blob_references")]
    assert (owners, held()) == ((["a"], {blob_id}) if namer_is_first else ([], set()))


async def test_a_large_run_vanishes_at_once_and_is_cleared_away_in_small_commits(
    store, sql, monkeypatch
):
    monkeypatch.setattr(purging, "BYTES_PER_COMMIT", MIB + 1)
    blob_id, body = await saved(store), bytes(MIB // 2)
    first = naming("a", blob_id, **dict.fromkeys("12345", body))
    first.checkpoint = b"old"
    await commit(store, first, ended("kept"))
    for sequence in (3, 5, 7, 9):
        later = ended("a", sequence, body=body)
        later.checkpoint = b"new"
        await commit(store, later)
    assert await store.read_checkpoint("a") == b"new"
    assert await whole(store.stream_value("a", "1", 3, 8)) == bytes(5)

    def crash(*_):
        raise StoreError("cut off")

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="cut off"):
        patch.setattr(sql_store, "continue_purge", crash)
        await delete(store, "a")
    assert len(sql("SELECT 1 FROM large_values")) == 2
    reads = store.read_plan, store.read_checkpoint, store.last_entry, store.read_record
    assert [await read("a") for read in reads] + [await store.read_value("a", "5")] == [None] * 5
    assert (await store.read_run("a", 0)).entries == []
    assert [entry.run_id for entry in (await store.read_all(0)).entries] == ["kept"]

    await store.collect(0)
    for table in ("large_values", "checkpoints", "deleted_runs", "log WHERE run_id = 'a'"):
        assert sql(f"SELECT * FROM {table}") == []
    assert await store.blobs.size(blob_id) is None
