"""A store as one compressed file: SQLite's own files, or PostgreSQL's own dump."""

import hashlib
import lzma
import re
import subprocess
import tarfile
from pathlib import Path

from dagwire_server.store.postgres import schemas
from dagwire_server.store.sqlite import file
from tests import postgres

KEPT = Path(__file__).with_name("kept")
"""Has a folder for each format's number."""
NEWEST_FORMAT = len(file.MIGRATIONS)
RELEASED_FORMAT = 1
"""A later one may still be edited in place, and needs no kept store until it is released."""


def schema_digest(kind, format_number):
    migrations = (file if kind == "sqlite" else schemas).MIGRATIONS[:format_number]
    return hashlib.sha256("".join(migrations).encode()).hexdigest()


def pack(store, folder):
    if isinstance(store, Path):
        with tarfile.open(folder / "sqlite.tar.xz", "w:xz") as archive:
            for path in sorted(store.parent.glob(f"{store.name}*")):
                archive.add(path, path.name, filter=_anonymous)
    else:
        command = [postgres.binaries() / "pg_dump", "--no-owner", store]
        dump = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        # Older releases of psql and PostgreSQL know neither.
        dump = re.sub(rb"(?m)^(\\(un)?restrict|SET transaction_timeout) .*\n", b"", dump)
        (folder / "postgresql.sql.xz").write_bytes(lzma.compress(dump))


def unpack(folder, store):
    if isinstance(store, Path):
        with tarfile.open(folder / "sqlite.tar.xz") as archive:
            for member in archive:
                if member.isfile():
                    (path := store.parent / member.name).parent.mkdir(exist_ok=True)
                    path.write_bytes(archive.extractfile(member).read())
    else:
        dump = lzma.decompress((folder / "postgresql.sql.xz").read_bytes())
        command = [postgres.binaries() / "psql", "-X", "--set=ON_ERROR_STOP=1", store]
        subprocess.run(command, input=dump, check=True, stdout=subprocess.DEVNULL)


def _anonymous(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member
