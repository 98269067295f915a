import contextlib
import fcntl
import os
import shutil
from pathlib import Path

import pytest

from dagwire_server.base.errors import StartupError
from dagwire_server.store.blobs import folder
from dagwire_server.store.errors import StoreError
from dagwire_server.store.moving import move_store
from dagwire_server.store.opening import open_database
from dagwire_server.store.sqlite.backup import back_up
from dagwire_server.store.sqlite.file import backup_lock
from tests.store.appends import commit, joined
from tests.store.blobs.samples import DATA, HOUR, delete, naming, now, saved, whole
from tests.stored import query

VALUE = DATA[:50_000]
in_a_folder = pytest.mark.parametrize("blobs", ["folder"], indirect=True)
in_s3 = pytest.mark.parametrize("blobs", ["s3"], indirect=True)


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "store.db")


async def fill(location, blobs, run_id="a", namespace="default"):
    """Gives the id of the run's file."""
    database = await open_database(location, blobs)
    store = await joined(database, namespace)
    blob_id = await saved(store, DATA)
    await commit(store, naming(run_id, blob_id, v=VALUE))
    await database.close()
    return blob_id


async def check(store, blob_id, run_id="a"):
    assert await whole(store.blobs.read(blob_id)) == DATA
    assert await store.read_value(run_id, "v") == VALUE


@in_a_folder
async def test_blobs_are_found_under_any_flag_and_deleted_only_where_it_says(
    location, blobs, held, tmp_path
):
    ids = {"a": await fill(location, ""), "b": await fill(location, blobs, "b")}
    for flag in ("", f"file://{tmp_path}/other"):
        database = await open_database(location, flag)
        store = await joined(database)
        for run_id, blob_id in ids.items():
            await check(store, blob_id, run_id)
        await database.close()

    moved = shutil.copytree(blobs, tmp_path / "moved")
    originals, database = held(), await open_database(location, str(moved))
    store = await joined(database)
    Path(blobs).rename(tmp_path / "away")
    await check(store, ids["b"], "b")
    (tmp_path / "away").rename(blobs)
    await delete(store, "a", "b")
    await store.collect(now())
    await database.close()
    assert held() == originals and not any(path.is_file() for path in moved.rglob("*"))


@in_a_folder
async def test_a_file_and_its_new_folders_are_synced_before_it_is_given_out(
    store, blobs, monkeypatch
):
    synced, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda each: synced.add(os.fstat(each).st_ino) or fsync(each))
    blob_id = await saved(store)
    path = Path(blobs, "default", blob_id[:2], blob_id)
    assert synced >= {each.stat().st_ino for each in (path, *path.parents[:3])}
    assert path.stat().st_mode & 0o777 == 0o600
    path.write_bytes(b"by")
    with pytest.raises(StoreError, match="cut short"):
        await whole(store.blobs.read(blob_id))


@in_a_folder
async def test_runs_go_on_while_the_storage_fails_and_deletions_are_retried(store, blobs, held):
    await saved(store)
    place = Path(blobs, "default")
    away = place.rename(place.with_name("away"))
    place.touch()
    await commit(store, naming("a", v=VALUE))
    assert await store.read_value("a", "v") == VALUE
    with pytest.raises(StoreError, match="cannot use the blobs in"):
        await saved(store)
    assert await store.collect(now() + 25 * HOUR) is not None
    place.unlink()
    away.rename(place)
    assert await store.collect(now() + 27 * HOUR) is None
    assert held() == set()


@pytest.mark.parametrize(
    "flag", ["s3://key:password@bucket", "s3://", "s3://b/../c", "gs://bucket", "s3:/b", "file://b"]
)
async def test_a_bad_location_is_refused_without_being_repeated(location, flag):
    with pytest.raises(StartupError, match="--blobs takes") as refused:
        await open_database(location, flag)
    assert "password" not in str(refused.value)


@in_s3
async def test_s3_needs_its_flag_and_the_right_key(location, blobs, monkeypatch, connect):
    await fill(location, blobs)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StartupError, match=r"S3 answered SignatureDoesNotMatch$"):
        await open_database(location, blobs)
    with pytest.raises(StartupError, match=f"give --blobs {blobs}$"):
        await joined(await connect(location))


@pytest.mark.parametrize("blobs", ["database", "s3"], indirect=True)
async def test_a_backup_holds_its_blobs_and_a_move_keeps_them(
    location, blobs, held, connect, tmp_path, postgres_url
):
    blob_id, copy = await fill(location, blobs, namespace="team"), tmp_path / "copy.db"
    Path(f"{location}.policies").write_text("{}")
    back_up(Path(location), copy, "")
    assert Path(f"{copy}.policies").read_text() == "{}"
    restored = await joined(await connect(str(copy), blobs), "team")
    await check(restored, blob_id)
    await delete(restored, "a")
    assert await restored.collect(now()) is None

    await move_store(Path(location), postgres_url)
    moved = await joined(await connect(postgres_url, blobs), "team")
    await moved.collect(now() + 25 * HOUR)
    await check(moved, blob_id)


@in_a_folder
@pytest.mark.parametrize("is_value", [True, False], ids=["value", "file"])
async def test_a_backup_works_while_bytes_are_being_written_and_after_that_fails(
    store, location, tmp_path, monkeypatch, is_value
):
    async def fail(*_):
        back_up(Path(location), tmp_path / "during.db", "")
        raise StoreError("the disk is full")

    monkeypatch.setattr(folder.FolderBackend, "write", fail)
    with contextlib.suppress(StoreError):
        await (commit(store, naming("a", v=VALUE)) if is_value else saved(store))
    back_up(Path(location), tmp_path / "after.db", "")
    assert (tmp_path / "during.db").exists()
    kept = query(tmp_path / "after.db", "SELECT body FROM large_values")
    assert kept == ([(VALUE,)] if is_value else [])


@in_a_folder
async def test_nothing_is_collected_during_a_backup(store, location, held):
    blob_id = await saved(store)
    with backup_lock(Path(location), fcntl.LOCK_SH):
        await store.collect(now() + 25 * HOUR)
    assert held() == {blob_id}


@in_a_folder
async def test_deleting_a_file_in_steps_spares_a_hard_link(
    store, blobs, held, tmp_path, monkeypatch
):
    monkeypatch.setattr(folder, "_BYTES_PER_DELETION", len(DATA) // 3)
    linked, _ = [await saved(store, DATA) for _ in "12"]
    (snapshot := tmp_path / "snapshot").hardlink_to(Path(blobs, "default", linked[:2], linked))
    await store.collect(now() + 25 * HOUR)
    assert held() == set() and snapshot.read_bytes() == DATA
