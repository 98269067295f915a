import pytest

from dagwire_server.store.opening import open_database
from tests.store.appends import LONG_LEASE_MS, joined


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    return request.getfixturevalue("postgres_url")


@pytest.fixture
async def connect():
    """Opens databases, and closes them afterwards."""
    opened = []

    async def open_one(location, blobs=""):
        opened.append(await open_database(location, blobs))
        return opened[-1]

    yield open_one
    for database in opened:
        await database.close()


@pytest.fixture
async def database(connect, location):
    return await connect(location)


@pytest.fixture
async def store(database):
    return await joined(database)


@pytest.fixture
def replica(connect, request):
    """Gives the store of one more replica."""

    async def add(url=None, lease_ms=LONG_LEASE_MS, namespace="default", **options):
        database = await connect(url or request.getfixturevalue("postgres_url"))
        return await joined(database, namespace, lease_ms, **options)

    return add
