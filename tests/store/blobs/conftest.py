from pathlib import Path

import pytest

from tests import seaweedfs
from tests.store.appends import joined
from tests.stored import query


@pytest.fixture
def s3(monkeypatch):
    server = seaweedfs.shared_server()
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
    monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    return server


@pytest.fixture(params=["database", "folder", "s3"])
def blobs(request, tmp_path):
    """What the operator gives as `--blobs`."""
    if request.param == "s3":
        return request.getfixturevalue("s3").new_url()
    return str(tmp_path / "blobs") if request.param == "folder" else ""


@pytest.fixture
async def database(connect, location, blobs):
    return await connect(location, blobs)


@pytest.fixture
async def store(database):
    return await joined(database)


@pytest.fixture
def sql(location):
    store = location if "://" in location else Path(location)
    return lambda *arguments: query(store, *arguments)


@pytest.fixture
def held(sql, blobs):
    """Gives the ids of the blobs that have any bytes where `--blobs` says."""

    def find():
        if blobs.startswith("s3://"):
            return {key.split("/")[1] for key in seaweedfs.shared_server().keys(blobs)}
        if blobs:
            return {path.name for path in Path(blobs).rglob("*") if path.is_file()}
        return {blob_id for (blob_id,) in sql("SELECT blob_id FROM blob_chunks")}

    return find
