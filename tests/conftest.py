import pytest

from tests.harness import PLUGIN, ServerProcess


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by the tests that neither stop it nor mind each other's runs."""
    shared = ServerProcess(tmp_path_factory.mktemp("server"), "--allow-shell", "--plugin", PLUGIN)
    yield shared
    shared.finish()


@pytest.fixture
async def client(server):
    async with server.client() as connected:
        yield connected


@pytest.fixture
async def raw(server):
    async with server.raw() as connected:
        yield connected


@pytest.fixture
def start_server(tmp_path_factory):
    """Starts servers of a test's own. Every run that they store is checked afterwards."""
    started = []

    def start(*flags, env=None):
        started.append(ServerProcess(tmp_path_factory.mktemp("server"), *flags, env=env))
        return started[-1]

    yield start
    for own in started:
        own.kill()
    for own in started:
        own.finish()
