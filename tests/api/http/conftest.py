import uuid

import pytest

from tests.api.http.clients import HTTP, Http
from tests.harness import PLUGIN, ServerProcess


@pytest.fixture(scope="session")
def http_server(tmp_path_factory):
    """Its requests may have a little over 2 MiB."""
    limits = ["--limit", "document_bytes=600000", "--limit", "value_bytes=600000"]
    shared = ServerProcess(tmp_path_factory.mktemp("http"), *HTTP, "--plugin", PLUGIN, *limits)
    yield shared
    shared.finish()


@pytest.fixture
def http(http_server):
    return Http(http_server)


@pytest.fixture
async def alone(http):
    """An admin of a namespace that has no runs."""
    return await http.with_role("ADMIN", uuid.uuid4().hex)
