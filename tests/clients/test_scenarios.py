from pathlib import Path

import pytest
import yaml

from tests.clients.drivers import Client, Worker, command
from tests.clients.runner import LANGUAGES, Play
from tests.harness import ServerProcess

SCENARIOS = yaml.safe_load(Path(__file__).with_name("scenarios.yaml").read_text())

# The first test of a language installs and builds its driver.
pytestmark = pytest.mark.timeout(600)


def each(group):
    scenarios = SCENARIOS[group]
    return pytest.mark.parametrize("scenario", scenarios.values(), ids=list(scenarios))


@pytest.fixture(scope="module", params=LANGUAGES)
def language(request):
    command(request.param)
    return request.param


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    server = ServerProcess(tmp_path_factory.mktemp("server"), "--limit", "value_bytes=8000000")
    yield server
    server.finish()


@pytest.fixture(scope="module")
def shared_client(language, shared_server):
    client = Client(language, shared_server, {})
    yield client
    client.kill()


@pytest.fixture(scope="module")
def shared_worker(language, shared_server):
    worker = Worker(language, shared_server)
    try:
        worker.wait_until("connected")
        yield worker
    finally:
        worker.kill()


@pytest.fixture
def play(language, tmp_path):
    def play(steps, server, client):
        Play(language, server, client, tmp_path).all(steps)

    return play


@each("calls")
def test_calls(scenario, play, shared_server, shared_client):
    play(scenario, shared_server, shared_client)


@each("work")
def test_work(scenario, play, shared_server, shared_client, shared_worker):
    play(scenario, shared_server, shared_client)


@each("alone")
def test_alone(scenario, play, language, start_server):
    server = start_server(*scenario.get("server_flags", ()))
    client = Client(language, server, scenario.get("client_env", {}))
    try:
        play(scenario["steps"], server, client)
    finally:
        client.kill()
