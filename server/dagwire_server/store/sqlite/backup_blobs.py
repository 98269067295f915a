"""Makes a backup whole in itself, by copying into it the blobs that are kept elsewhere."""

import asyncio
import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dagwire_server.store.blobs.backend import CHUNK_BYTES, in_pieces
from dagwire_server.store.blobs.backends import Backends
from dagwire_server.store.blobs.locations import IN_DATABASE
from dagwire_server.store.sql.blob_chunks import ADD_CHUNK
from dagwire_server.store.sqlite.dialect import translate

_HAS_BLOBS = "SELECT 1 FROM sqlite_master WHERE name = 'blobs'"
_ELSEWHERE = "SELECT blob_id, location, size FROM blobs WHERE location != '' AND size > 0"
# The copy has no location left, so that collecting its blobs can never delete the original's.
_FORGET_LOCATIONS = f"UPDATE blobs SET location = '{IN_DATABASE}' WHERE location != ''"


def take_in_blobs(copy: Path, backends: Backends) -> None:
    """It blocks, and may be called with or without an event loop. Raises StoreError."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, _take_in(copy, backends)).result()


async def _take_in(copy: Path, backends: Backends) -> None:
    with contextlib.closing(sqlite3.connect(copy)) as db, db:
        if not db.execute(_HAS_BLOBS).fetchall():
            return
        for blob_id, location, size in db.execute(_ELSEWHERE):
            number = 0
            async for chunk in in_pieces(backends.read(blob_id, location, 0, size), CHUNK_BYTES):
                db.execute(translate(ADD_CHUNK), (blob_id, number, chunk))
                number += 1
        db.execute(_FORGET_LOCATIONS)
