import contextlib
import sqlite3
from pathlib import Path

import pytest

from dagwire_server.errors import StartupError
from dagwire_server.limits import PAGE_BYTES
from dagwire_server.store import sqlite
from dagwire_server.store.interface import (
    Append,
    LogEntry,
    Receipt,
    RunFilter,
    RunRecord,
    StoreError,
)
from dagwire_server.store.sqlite import SqliteStore


@pytest.fixture
async def store(tmp_path):
    opened = SqliteStore(tmp_path / "store.db")
    yield opened
    await opened.close()


def append(run_id, first=1, body=b"events", request_id="", status=1, wake=0, name="", **labels):
    entry = LogEntry(run_id, first, first + 1, False, body, name, labels)
    record = RunRecord(run_id, name, labels, status, 1, 10, 0, wake)
    receipts = [Receipt(request_id, b"print", run_id)] if request_id else []
    return Append(run_id, [entry], {}, record, b"plan" if first == 1 else None, receipts)


async def test_what_is_appended_is_read_back_by_run_and_in_commit_order(store):
    appends = [append("a", name="é\0", team="x"), append("b"), append("a", 3, name="é\0", team="x")]
    appends[2].values = {"id": b"\0large"}
    await store.append(appends[:2], resend=False)
    await store.append(appends[2:], resend=False)
    first, other, second = (each.entries[0] for each in appends)
    assert await store.read_run("a", 1) == ([first, second], False)
    assert await store.read_all(first.position) == ([other, second], False)
    assert (await store.last_entry("a"), await store.head()) == (second, second.position)
    assert (await store.read_plan("a"), await store.read_plan("c")) == (b"plan", None)
    assert [await store.read_value(run, "id") for run in "ab"] == [b"\0large", None]


async def test_a_taken_request_id_turns_away_only_its_own_run(store):
    appends = [
        append("a", request_id="r"),
        append("b", request_id="r"),
        append("c", request_id="s"),
    ]
    assert await store.append(appends, resend=False) == [None, Receipt("r", b"print", "a"), None]
    assert [run.run_id for run in await store.list_runs(RunFilter(), "", 9)] == ["c", "a"]


async def test_a_resent_append_lands_once(store):
    await store.append([append("a", request_id="r")], resend=False)
    again = [append("a", request_id="r"), append("b")]
    assert await store.append(again, resend=True) == [None, None]
    assert (await store.read_all(0)).entries == [each.entries[0] for each in again]


@pytest.mark.parametrize("resend", [False, True])
async def test_an_append_whose_sequence_is_taken_fails_whole_and_alone(store, resend):
    await store.append([append("a")], resend=False)
    rival = append("a", body=b"other events", request_id="r")
    sound, refused = await store.append([append("b"), rival], resend=resend)
    assert (sound, type(refused)) == (None, StoreError)
    assert (await store.read_plan("b"), await store.find_receipt("r")) == (b"plan", None)


async def test_the_positions_of_deleted_runs_are_never_used_again(tmp_path):
    store = SqliteStore(tmp_path / "store.db")
    await store.append([append("a", request_id="r")], resend=False)
    head = await store.head()
    await store.delete_runs(["a"], Receipt("", b""), expired=False)
    await store.close()
    store = SqliteStore(tmp_path / "store.db")
    assert (await store.head(), await store.horizon(), await store.find_receipt("r")) == (
        head,
        0,
        None,
    )
    await store.close()


async def test_a_store_of_an_earlier_schema_is_brought_up_to_date(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as db:
        first = min(Path(sqlite.__file__).with_name("migrations").iterdir())
        db.executescript(f"{first.read_text()} INSERT INTO receipts VALUES ('r', x'01', 'a');")
        db.executescript(
            f"PRAGMA user_version = 1; PRAGMA application_id = {int.from_bytes(b'DAGW')}"
        )
    store = SqliteStore(tmp_path / "store.db")
    assert await store.find_receipt("r") == Receipt("r", b"\1", "a")
    assert await store.library.first_schedule() is None
    await store.close()


async def test_pages_are_bounded(store):
    for first in range(1, 10, 2):
        await store.append([append("a", first, bytes(PAGE_BYTES // 2))], resend=False)
    for page in (await store.read_run("a", 0), await store.read_all(0)):
        assert (len(page.entries), page.more) == (2, True)


async def test_runs_are_found_by_their_fields_and_their_wake_time(store):
    await store.append(
        [
            append("a", status=2, wake=None, name="job", **{"it's": '"x"'}),
            append("b", status=3, wake=None, name="job"),
            append("c", wake=500),
            append("d"),
        ],
        resend=False,
    )

    async def listed(before="", **matching):
        return "".join(r.run_id for r in await store.list_runs(RunFilter(**matching), before, 3))

    assert [await listed(), await listed("b"), await listed(name="job")] == ["dcb", "a", "ba"]
    assert [await listed(status=status) for status in (1, 2, 3)] == ["dc", "a", "b"]
    assert [await listed(labels={"it's": value}) for value in ('"x"', "x")] == ["a", ""]
    assert [sorted(await store.due_runs(time, ())) for time in (499, 500)] == [["d"], ["c", "d"]]


async def test_a_store_is_private_and_locked_under_any_of_its_names(store, tmp_path):
    await store.append([append("a")], resend=False)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    (tmp_path / "link.db").symlink_to(tmp_path / "store.db")
    with pytest.raises(StartupError, match="locked"):
        SqliteStore(tmp_path / "link.db")


@pytest.mark.parametrize(
    ("setup", "words"),
    [("CREATE TABLE mine (x)", "another program's"), ("PRAGMA user_version = 999", "upgrade")],
)
async def test_a_database_that_is_not_ours_to_read_is_left_untouched(tmp_path, setup, words):
    path = tmp_path / "other.db"
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute(setup)
    before = path.read_bytes()
    with pytest.raises(StartupError, match=words):
        SqliteStore(path)
    assert path.read_bytes() == before
