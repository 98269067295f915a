"""The one server of the tests of `ai` and `agent`, whose model process is slow to start."""

from contextlib import ExitStack
from functools import cache
from typing import NamedTuple

import pytest

from dagwire_server.nodes.services_file import KINDS
from tests.harness import PLUGIN, ServerProcess
from tests.nodes.mcp.awkward import AwkwardServer
from tests.scripted_model import ScriptedModel

# Nothing in the services file asks for these, so none may reach a provider.
AMBIENT = {
    "OPENAI_API_KEY": "ambient-openai-key",
    "OPENAI_ADMIN_KEY": "ambient-admin-key",
    "OPENAI_ORG_ID": "ambient-organization",
    "OPENAI_CUSTOM_HEADERS": "X-Gateway: ambient-header\nauthorization: Bearer ambient",
    "ANTHROPIC_API_KEY": "ambient-anthropic-key",
    "ANTHROPIC_AUTH_TOKEN": "ambient-token",
    "ANTHROPIC_CUSTOM_HEADERS": "X-Gateway: ambient-header",
}
MORE_PROVIDERS = """
[providers.keyless]
base_url = "{url}/v1"
default_model = "small"
models = ["small"]

[providers.keyless-anthropic]
kind = "anthropic"
base_url = "{url}"

[providers.gateway]
base_url = "{url}/v1"
key = {{env = "GATEWAY_KEY"}}
headers = {{X-Team = "blue"}}
max_tokens_field = "max_completion_tokens"

[providers.small]
base_url = "{url}/v1"
windows."*" = 4000

[providers.responses]
kind = "openai"
api = "responses"
base_url = "{url}/v1"
key = "the-responses-key"

[providers.azure]
kind = "azure"
base_url = "{url}"
key = "the-azure-key"
options = {{api_version = "2024-10-21"}}

[providers.google]
kind = "google"
base_url = "{url}"
key = "the-google-key"

[providers.bedrock]
kind = "bedrock"
base_url = "{url}"
region = "us-east-1"
key = "the-bedrock-key"

[providers.openrouter]
kind = "openrouter"
base_url = "{url}/api/v1"
key = "the-openrouter-key"

[providers.deepseek]
kind = "deepseek"
base_url = "{url}/v1"
key = "the-deepseek-key"
"""
ANY_KIND = """
[providers.any-KIND]
kind = "KIND"
base_url = "{url}/v1"
key = "the-key-of-any-kind"
"""


class _Started(NamedTuple):
    model: ScriptedModel
    remote: AwkwardServer
    server: ServerProcess


@cache
def _start(session, make_folder):
    """pytest makes a fixture anew for each conftest that imports it, so the cache shares them."""
    resources = ExitStack()
    session.addfinalizer(resources.close)
    model, remote = map(resources.enter_context, (ScriptedModel(), AwkwardServer()))
    folder = make_folder("server")
    (folder / "workspace").mkdir()
    more = MORE_PROVIDERS + "".join(ANY_KIND.replace("KIND", kind) for kind in KINDS)
    more += "".join(f'[mcp.{name}]\nurl = "{remote.url}"\n' for name in ("far", "unopened"))
    services = model.services_file(folder / "workspace", more.format(url=model.url))
    env = {**AMBIENT, "GATEWAY_KEY": "the-gateway-key", "AWS_EC2_METADATA_DISABLED": "true"}
    env["DAGWIRE_SECRET_DB"] = '{"db": "production", "password": "q7Zk2vX9pLw4Rt8NbC1y"}'
    env |= {"DAGWIRE_SECRET_PIN": "1234", "DAGWIRE_SECRET_WORD": "owls"}
    env["DAGWIRE_SECRET_KEY"] = "s3cret-value"
    flags = "--allow-shell", "--plugin", PLUGIN, "--services", services
    server = ServerProcess(folder, *flags, env=env)
    resources.callback(server.finish)
    return _Started(model, remote, server)


@pytest.fixture(scope="session")
def model(request, tmp_path_factory):
    return _start(request.session, tmp_path_factory.mktemp).model


@pytest.fixture(scope="session")
def remote(request, tmp_path_factory):
    return _start(request.session, tmp_path_factory.mktemp).remote


@pytest.fixture(scope="session")
def server(request, tmp_path_factory):
    return _start(request.session, tmp_path_factory.mktemp).server
