import asyncio

import pytest

from dagwire_server.base.errors import NotFoundError, WrongStateError
from dagwire_server.store.database import TokenRecord
from dagwire_server.store.log import Receipt
from dagwire_server.store.metadata import ScheduleRecord, TemplateRef
from tests.store.appends import AWKWARD, NO_RECEIPT


@pytest.fixture
def library(store):
    return store.library


async def save(library, name, document, receipt=NO_RECEIPT):
    return int((await library.save_template(name, document, 7, receipt)).subject)


async def test_a_template_gets_a_version_for_each_new_document(library):
    assert [await save(library, AWKWARD, text) for text in ("a", "a", AWKWARD)] == [1, 1, 2]
    assert await library.read_template(TemplateRef(AWKWARD)) == (AWKWARD, 2, 7, AWKWARD)
    await library.delete_template(TemplateRef(AWKWARD, 2), NO_RECEIPT)
    await save(library, "other", "a")
    assert await library.list_templates("", 9) == [(AWKWARD, 1, 7, ""), ("other", 1, 7, "")]
    assert await save(library, AWKWARD, "b") == 3
    assert [each.version for each in await library.list_versions(AWKWARD, 0, 9)] == [1, 3]
    with pytest.raises(NotFoundError):
        await library.read_template(TemplateRef(AWKWARD, 2))


async def test_changes_at_once_take_turns_and_each_request_counts_once(library):
    saves = [save(library, "t", str(n), Receipt(f"r{n % 4}", b"")) for n in range(8)]
    versions = await asyncio.gather(*saves)
    assert sorted(versions[:4]) == [1, 2, 3, 4]
    assert versions[4:] == versions[:4]


async def test_a_schedule_keeps_its_template_and_its_place_in_time(library):
    schedule = ScheduleRecord("s", "t", 0, "* * * * *", "UTC", True, 100, input_json=AWKWARD)
    with pytest.raises(NotFoundError):
        await library.save_schedule(schedule, NO_RECEIPT)
    await save(library, "t", "a")
    await library.save_schedule(schedule, NO_RECEIPT)
    with pytest.raises(WrongStateError):
        await library.delete_template(TemplateRef("t"), NO_RECEIPT)
    fired = schedule._replace(next_time=200, last_run_id="run")
    await library.note_firing(fired, 100)
    await library.note_firing(fired._replace(next_time=300), 100)
    await library.save_schedule(schedule._replace(next_time=400), NO_RECEIPT)
    assert await library.list_schedules("s", 9) == [fired]
    await library.save_schedule(schedule._replace(time_zone="CET", next_time=400), NO_RECEIPT)
    assert (await library.first_schedule()).next_time == 400
    await library.delete_schedule("s", NO_RECEIPT)
    assert await library.first_schedule() is None


async def test_node_types_are_replaced_and_deleted(library):
    await library.save_node_types({"a": b"1", "b": b"2"})
    await library.save_node_types({"a": b"3"})
    await library.delete_node_type("b", NO_RECEIPT)
    assert await library.read_node_types() == {"a": b"3"}
    with pytest.raises(NotFoundError):
        await library.delete_node_type("b", NO_RECEIPT)


async def test_a_cached_result_lasts_until_its_expiry(library):
    await library.write_cached(b"k", b"old", b"", 5, 15)
    await library.write_cached(b"k", b"out", b"meta", 10, 20)
    found = [await library.read_cached(b"k", *times) for times in [(9, 19), (10, 19), (9, 20)]]
    assert found == [(b"out", b"meta"), None, None]
    await library.write_cached(b"other", b"", b"", 20, 30)
    assert await library.read_cached(b"k", 0, 0) is None


async def test_a_namespace_outlives_its_tokens(database):
    keyring, token = database.keyring, TokenRecord("team", AWKWARD, 6, b"hash", 1)
    for _ in range(2):
        await keyring.save_token(token, Receipt("r", b""))
    with pytest.raises(WrongStateError):
        await keyring.save_token(token._replace(hash=b"other"), NO_RECEIPT)
    assert await keyring.list_tokens() == [token]
    await keyring.delete_token("team", AWKWARD, NO_RECEIPT)
    with pytest.raises(NotFoundError):
        await keyring.delete_token("team", AWKWARD, NO_RECEIPT)
    assert (await keyring.list_tokens(), await keyring.list_namespaces()) == ([], ["team"])
