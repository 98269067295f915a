import os
from pathlib import Path

import pytest

from tests import postgres
from tests.harness import PLUGIN, ServerProcess

SLOW = (
    "clients/*",
    "web/*",
    "api/test_serving.py",
    "cli/test_control.py",
    "nodes/process/test_lifetime.py",
    "runtime/test_crashes.py",
    "runtime/test_removal.py",
    "runtime/test_replica_faults.py",
    "runtime/test_watching.py",
    "store/postgres/test_faults.py",
    "worker/test_crashes.py",
    "worker/test_link.py",
)
"""They build other languages, drive a browser, or kill and stall processes for seconds."""


def pytest_ignore_collect(collection_path, config):
    """Paths on the command line are always run. Otherwise `--slow` picks one of two sets."""
    if config.args_source is config.ArgsSource.ARGS or not collection_path.match("test_*.py"):
        return None
    path = collection_path.relative_to(Path(__file__).parent)
    return any(map(path.full_match, SLOW)) != config.getoption("slow") or None


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the slow tests instead of the others")
    parser.addoption(
        "--store",
        choices=["sqlite", "postgresql"],
        default="sqlite",
        help="where the servers that tests start keep their runs",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "sqlite_only: needs the store to be a file")
    if config.getoption("store") == "postgresql":
        ServerProcess.new_store = staticmethod(lambda _: new_database())


def pytest_runtest_setup(item):
    if item.get_closest_marker("sqlite_only") and item.config.getoption("store") != "sqlite":
        pytest.skip("it needs the store to be a file")


def _need_postgres():
    if not postgres.binaries():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("PostgreSQL is not installed, or its initdb is not on PATH")


def new_database():
    _need_postgres()
    return postgres.shared_server().new_database()


@pytest.fixture
def postgres_url():
    """Of an empty database."""
    return new_database()


@pytest.fixture
def own_postgres():
    """A PostgreSQL to stop, kill and start. Leave it running, for its runs to be checked."""
    _need_postgres()
    own = postgres.PostgresServer()
    yield own
    own.finish()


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
def start_server(tmp_path_factory, request):
    """Starts servers of a test's own. Every run that they store is checked afterwards."""
    if "own_postgres" in request.fixturenames:
        request.getfixturevalue("own_postgres")  # So that it outlives them.
    started = []

    def start(*flags, **options):
        started.append(ServerProcess(tmp_path_factory.mktemp("server"), *flags, **options))
        return started[-1]

    yield start
    for own in started:
        own.kill()
    for own in started:
        own.finish()
