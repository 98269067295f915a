import asyncio

import pytest

from dagwire_server.base.errors import NotFoundError, WrongStateError
from dagwire_server.store.database import TokenRecord
from dagwire_server.store.idempotency import IdempotencyRecord
from dagwire_server.store.metadata import ScheduleRecord, TemplateRef
from tests.store.appends import AWKWARD, NO_REQUEST_ID


@pytest.fixture
def metadata_store(store):
    return store.metadata_store


async def save(metadata_store, name, document, idempotency=NO_REQUEST_ID):
    return int((await metadata_store.save_template(name, document, 7, idempotency)).subject)


async def test_a_template_gets_a_version_for_each_new_document(metadata_store):
    assert [await save(metadata_store, AWKWARD, text) for text in ("a", "a", AWKWARD)] == [1, 1, 2]
    assert await metadata_store.read_template(TemplateRef(AWKWARD)) == (AWKWARD, 2, 7, AWKWARD)
    await metadata_store.delete_template(TemplateRef(AWKWARD, 2), NO_REQUEST_ID)
    await save(metadata_store, "other", "a")
    assert await metadata_store.list_templates("", 9) == [(AWKWARD, 1, 7, ""), ("other", 1, 7, "")]
    assert await save(metadata_store, AWKWARD, "b") == 3
    assert [each.version for each in await metadata_store.list_versions(AWKWARD, 0, 9)] == [1, 3]
    with pytest.raises(NotFoundError):
        await metadata_store.read_template(TemplateRef(AWKWARD, 2))


async def test_changes_at_once_take_turns_and_each_request_counts_once(metadata_store):
    saves = [
        save(metadata_store, "t", str(n), IdempotencyRecord(f"r{n % 4}", b"")) for n in range(8)
    ]
    versions = await asyncio.gather(*saves)
    assert sorted(versions[:4]) == [1, 2, 3, 4]
    assert versions[4:] == versions[:4]


async def test_a_schedule_keeps_its_template_and_its_place_in_time(metadata_store):
    schedule = ScheduleRecord("s", "t", 0, "* * * * *", "UTC", True, 100, input_json=AWKWARD)
    with pytest.raises(NotFoundError):
        await metadata_store.save_schedule(schedule, NO_REQUEST_ID)
    await save(metadata_store, "t", "a")
    await metadata_store.save_schedule(schedule, NO_REQUEST_ID)
    with pytest.raises(WrongStateError):
        await metadata_store.delete_template(TemplateRef("t"), NO_REQUEST_ID)
    fired = schedule._replace(next_time=200, last_run_id="run")
    await metadata_store.note_firing(fired, 100)
    await metadata_store.note_firing(fired._replace(next_time=300), 100)
    await metadata_store.save_schedule(schedule._replace(next_time=400), NO_REQUEST_ID)
    assert await metadata_store.list_schedules("s", 9) == [fired]
    await metadata_store.save_schedule(
        schedule._replace(time_zone="CET", next_time=400), NO_REQUEST_ID
    )
    assert (await metadata_store.first_schedule()).next_time == 400
    await metadata_store.delete_schedule("s", NO_REQUEST_ID)
    assert await metadata_store.first_schedule() is None


async def test_node_types_are_replaced_and_deleted(metadata_store):
    await metadata_store.save_node_types({"a": b"1", "b": b"2"})
    await metadata_store.save_node_types({"a": b"3"})
    await metadata_store.delete_node_type("b", NO_REQUEST_ID)
    assert await metadata_store.read_node_types() == {"a": b"3"}
    with pytest.raises(NotFoundError):
        await metadata_store.delete_node_type("b", NO_REQUEST_ID)


async def test_a_cached_result_lasts_until_its_expiry(metadata_store):
    await metadata_store.write_cached(b"k", b"old", b"", 5, 15)
    await metadata_store.write_cached(b"k", b"out", b"meta", 10, 20)
    found = [
        await metadata_store.read_cached(b"k", *times) for times in [(9, 19), (10, 19), (9, 20)]
    ]
    assert found == [(b"out", b"meta"), None, None]
    await metadata_store.write_cached(b"other", b"", b"", 20, 30)
    assert await metadata_store.read_cached(b"k", 0, 0) is None


async def test_a_namespace_outlives_its_tokens(database):
    token_store, token = database.token_store, TokenRecord("team", AWKWARD, 6, b"hash", 1)
    for _ in range(2):
        await token_store.save_token(token, IdempotencyRecord("r", b""))
    with pytest.raises(WrongStateError):
        await token_store.save_token(token._replace(hash=b"other"), NO_REQUEST_ID)
    assert await token_store.list_tokens() == [token]
    await token_store.delete_token("team", AWKWARD, NO_REQUEST_ID)
    with pytest.raises(NotFoundError):
        await token_store.delete_token("team", AWKWARD, NO_REQUEST_ID)
    assert (await token_store.list_tokens(), await token_store.list_namespaces()) == ([], ["team"])
