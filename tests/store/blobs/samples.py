"""Blobs, and the things that name them, in few words."""

import json
import random
import time

from dagwire_server.store.blobs.backend import one_chunk
from tests.store.appends import NO_REQUEST_ID, ended

MIB = 2**20
HOUR = 3600 * 10**6
DATA = random.Random(0).randbytes(4 * MIB + 1000)
"""More than one of S3's parts, and more than a value that is a row."""


def now():
    return time.time_ns() // 1000


async def saved(store, data=b"bytes"):
    return (await store.blobs.write(one_chunk(data))).id


async def whole(chunks):
    chunks = [chunk async for chunk in chunks]
    assert all(0 < len(chunk) <= MIB for chunk in chunks)
    return b"".join(chunks)


def file(blob_id):
    return json.dumps({"$blob": blob_id, "size": 5, "media_type": "text/plain"})


def naming(run_id, *blob_ids, first=1, **values):
    run = ended(run_id, first, body=b"\x12\xff" + ",".join(map(file, blob_ids)).encode())
    run.values = values
    return run


async def delete(store, *run_ids):
    await store.delete_runs(run_ids, NO_REQUEST_ID, expired=False)
