"""How fast a file goes into the store, through a command and out again, beside a plain copy."""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path

import uvloop

from benchmarks.report import report
from benchmarks.server import complete, connected
from benchmarks.setup import Setup
from benchmarks.timing import alternate

FILE_BYTES, ROUNDS = 128 * 2**20, 3
_CAT = {"command": "cat", "stdin": "${{ input }}", "encoding": "blob"}


def compare(setup: Setup) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        return uvloop.run(_measure(setup, Path(folder, "source"), Path(folder, "copy")))


async def _measure(setup: Setup, source: Path, copy: Path) -> bool:
    source.write_bytes(os.urandom(FILE_BYTES))
    async with connected(setup.new_store(), "--allow-shell") as (server, client):
        file = await client.upload(source)
        piping = {"nodes": [{"id": "cat", "type": "shell", "params": _CAT}]}
        ways = {
            "plain copy, synced": lambda: asyncio.to_thread(_copy, source, copy),
            "upload": lambda: client.upload(source),
            "download to a path": lambda: client.download(file, copy),
            "from the store through cat and back": lambda: complete(client, piping, input=file),
        }
        times = await alternate(*ways.values(), rounds=ROUNDS)
        megabytes = server.megabytes()
    rows = [
        [title, FILE_BYTES / 1000 / ms, times[0] / ms]
        for title, ms in zip(ways, times, strict=True)
    ]
    met = report([f"a file of {FILE_BYTES // 2**20} MiB", "MB/s", "share of a plain copy"], rows)
    print(f"\nThe server then held {megabytes:,.0f} MB.")
    return met


def _copy(source: Path, destination: Path) -> None:
    """Through memory, since some file systems would only share the blocks."""
    with source.open("rb") as original, destination.open("wb") as copy:
        shutil.copyfileobj(original, copy, 2**20)
        copy.flush()
        os.fsync(copy.fileno())
