import pytest

from dagwire_server.nodes.services_file import KINDS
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


@pytest.fixture(scope="session")
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(scope="session")
def server(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("server")
    (folder / "workspace").mkdir()
    more = MORE_PROVIDERS + "".join(ANY_KIND.replace("KIND", kind) for kind in KINDS)
    services = model.services_file(folder / "workspace", more.format(url=model.url))
    env = {**AMBIENT, "GATEWAY_KEY": "the-gateway-key"}
    env["DAGWIRE_SECRET_DB"] = '{"db": "production", "password": "q7Zk2vX9pLw4Rt8NbC1y"}'
    env["AWS_EC2_METADATA_DISABLED"] = "true"
    env["DAGWIRE_SECRET_PIN"] = "1234"
    shared = ServerProcess(folder, "--allow-shell", "--services", services, env=env)
    yield shared
    shared.finish()
