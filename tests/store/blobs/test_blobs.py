"""Each test runs with the bytes in each database, in a folder and in S3."""

import asyncio

import pytest

from dagwire_server.base.errors import NotFoundError
from tests.store.appends import commit, ended, joined
from tests.store.blobs.samples import DATA, HOUR, MIB, delete, file, naming, now, saved, whole

pytestmark = pytest.mark.parametrize(
    ("location", "blobs"),
    [
        ("sqlite", "database"),
        ("postgresql", "database"),
        ("sqlite", "s3"),
        ("postgresql", "folder"),
    ],
    indirect=True,
)


async def test_a_blob_reads_back_from_any_offset_in_its_own_namespace(store, database, held):
    async def uneven():
        for chunk in (DATA[:7], b"", DATA[7 : 3 * MIB], DATA[3 * MIB :]):
            yield chunk

    blob, empty = await store.blobs.write(uneven()), await saved(store, b"")
    assert blob.size == await store.blobs.size(blob.id) == len(DATA)
    assert blob.id in held()
    for offset in (0, 3 * MIB + 1, 4 * MIB, len(DATA), len(DATA) + 1):
        assert await whole(store.blobs.read(blob.id, offset)) == DATA[offset:]
    assert (await store.blobs.size(empty), await whole(store.blobs.read(empty))) == (0, b"")

    other = await joined(database, "other")
    for blobs, blob_id in (other.blobs, blob.id), (store.blobs, f"../{blob.id}\0"):
        assert await blobs.size(blob_id) is None
        with pytest.raises(NotFoundError):
            await anext(blobs.read(blob_id))


async def test_values_are_read_whole_or_by_range_and_outlive_their_run_in_a_fork(
    store, held, blobs, sql
):
    blob_id = await saved(store)
    values = {"small": file(blob_id).encode().ljust(50_000), "large": DATA}
    await commit(store, naming("a", **values, unshared=b"1"))
    again = ended("a", 3)
    again.values = {"small": values["small"]}
    await commit(store, again)
    assert len(sql("SELECT 1 FROM large_values")) == (1 if blobs else 2)

    fork = ended("fork")
    fork.blobs = await store.share_values("a", values)
    await delete(store, "a")
    await commit(store, fork)
    await store.collect(now() + 25 * HOUR)
    assert await store.read_value("a", "large") is None
    assert await store.read_values("fork", [*values, "unshared"]) == values
    for start, end in (MIB - 1, MIB + 1), (4 * MIB - 1, 9 * MIB), (5, 5):
        assert await whole(store.stream_value("fork", "large", start, end)) == DATA[start:end]
    assert await whole(store.blobs.read(blob_id)) == b"bytes"
    with pytest.raises(NotFoundError):
        await store.share_values("a", ["large"])

    await delete(store, "fork")
    assert await store.collect(now()) is None
    assert held() == set() and sql("SELECT * FROM blobs") == []


async def test_what_was_never_named_or_finished_is_collected(store, held, sql):
    halfway = asyncio.Event()

    async def failing():
        yield DATA * 2
        raise ValueError("the caller's own")

    async def stuck():
        yield DATA * 3
        halfway.set()
        await asyncio.Future()

    with pytest.raises(ValueError, match="own"):
        await store.blobs.write(failing())
    await store.collect(now())
    assert sql("SELECT * FROM blobs") == []

    # To the store, a writer that never goes on is one that has crashed.
    unnamed, writing = await saved(store), asyncio.create_task(store.blobs.write(stuck()))
    await halfway.wait()
    assert now() + 23 * HOUR < await store.collect(now() + 23 * HOUR) < now() + 24 * HOUR
    ((cut_off,),) = sql("SELECT blob_id FROM blobs WHERE size IS NULL")
    assert held() >= {unnamed, cut_off} and await store.blobs.size(cut_off) is None
    assert await store.collect(now() + 25 * HOUR) is None
    assert unnamed not in held() and sql("SELECT * FROM blobs") == []
    writing.cancel()
    await asyncio.wait([writing])
    await store.collect(now())
    assert cut_off not in held()
