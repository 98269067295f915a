import contextlib
import sqlite3

import pytest

from dagwire_server.base.errors import StartupError
from dagwire_server.store.sqlite import SqliteStore
from tests.store.appends import append


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "store.db")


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
