"""Every client and worker behind a real nginx."""

import contextlib

import pytest

from tests.clients.drivers import Client, Worker, command
from tests.clients.nginx import Nginx
from tests.clients.runner import LANGUAGES, Play
from tests.clients.test_scenarios import each
from tests.harness import RawClient, ServerProcess

# The first test of a language installs and builds its driver.
pytestmark = pytest.mark.timeout(300)

HEARTBEAT_MS = 300


@pytest.fixture(scope="module", params=LANGUAGES)
def language(request):
    command(request.param)
    return request.param


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    limit = f"--limit=watch_heartbeat_ms={HEARTBEAT_MS}"
    server = ServerProcess(tmp_path_factory.mktemp("server"), limit)
    yield server
    server.finish()


@pytest.fixture(scope="module")
def behind(server, tmp_path_factory):
    """Gives a language's driver of a kind, behind an nginx of its own."""

    @contextlib.contextmanager
    def behind(kind, language, timeout_ms=None):
        with Nginx(
            tmp_path_factory.mktemp("nginx"), server.address, timeout_ms=timeout_ms
        ) as nginx:
            driver = kind(language, server, {"DAGWIRE_SERVER": nginx.address})
            try:
                yield driver
            finally:
                driver.kill()

    return behind


@pytest.fixture(scope="module")
def client(language, behind):
    with behind(Client, language) as client, behind(Worker, language) as worker:
        worker.wait_until("connected")
        yield client


@pytest.fixture(scope="module")
def impatient_client(language, behind):
    with behind(Client, language, timeout_ms=100) as client:
        yield client


@each("proxied")
def test_with_its_defaults(scenario, language, server, client, tmp_path):
    Play(language, server, client, tmp_path).all(scenario)


@each("impatient")
def test_with_short_timeouts(scenario, language, server, impatient_client, tmp_path):
    Play(language, server, impatient_client, tmp_path).all(scenario)


async def test_heartbeats_keep_an_idle_watch_open_for_a_stock_client(server, tmp_path):
    async with server.client() as direct:
        run = await direct.submit(
            {"nodes": [{"id": "a", "type": "human", "params": {"prompt": "?"}}]}
        )
    with Nginx(tmp_path, server.address, timeout_ms=3 * HEARTBEAT_MS) as nginx:
        async with RawClient(nginx.address, server.token, {}) as raw:
            of_run = raw.WatchEvents(run_id=run.id, kinds=["workflow_completed"])
            of_all = raw.WatchEvents(kinds=["workflow_completed"])
            for _ in range(4):
                assert (await of_run.read()).ByteSize() == 0
                # A program may save the token of every response.
                assert (await of_all.read()).resume_token
