import pytest

from tests.harness import ServerProcess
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
"""


@pytest.fixture(scope="session")
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(scope="session")
def server(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("server")
    (folder / "workspace").mkdir()
    services = model.services_file(folder / "workspace", MORE_PROVIDERS.format(url=model.url))
    env = {**AMBIENT, "GATEWAY_KEY": "the-gateway-key"}
    env["DAGWIRE_SECRET_DB"] = '{"db": "production", "password": "q7Zk2vX9pLw4Rt8NbC1y"}'
    shared = ServerProcess(folder, "--allow-shell", "--services", services, env=env)
    yield shared
    shared.finish()
