import pytest

from tests.harness import PLUGIN, ServerProcess
from tests.nodes.mcp.awkward import AwkwardServer
from tests.scripted_model import ScriptedModel


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(scope="module")
def remote():
    with AwkwardServer() as awkward:
        yield awkward


@pytest.fixture(scope="module")
def server(model, remote, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    servers = "".join(f'[mcp.{name}]\nurl = "{remote.url}"\n' for name in ("far", "unopened"))
    flags = "--plugin", PLUGIN, "--services", model.services_file(folder, servers)
    secrets = {"DAGWIRE_SECRET_KEY": "s3cret-value", "DAGWIRE_SECRET_WORD": "owls"}
    own = ServerProcess(folder, *flags, env=secrets)
    yield own
    own.finish()
