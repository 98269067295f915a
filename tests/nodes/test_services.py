import subprocess
import sys

import pytest

from dagwire_server.base.errors import StartupError
from dagwire_server.base.limits import Limits
from dagwire_server.nodes import extras
from dagwire_server.nodes.builtin import NotAllowedError
from dagwire_server.nodes.policy import Policy
from dagwire_server.nodes.registry import build_registry
from dagwire_server.nodes.services import Services, read_services

USUAL = {"OPENAI_API_KEY": "usual-key-1", "OPENAI_BASE_URL": "https://usual.test/v1"}


@pytest.mark.parametrize(
    ("table", "base_url", "key"),
    [
        ("", "https://usual.test/v1", "usual-key-1"),
        ('[providers.openai]\ndefault_model = "m"', "https://usual.test/v1", "usual-key-1"),
        ('[providers.openai]\nbase_url = "https://own.test"', "https://own.test", ""),
        ('[providers.openai]\nkey = "own-key"', "https://api.openai.com/v1", "own-key"),
    ],
)
def test_the_usual_variables_count_only_as_a_pair(table, base_url, key):
    services = Services(table, environment=USUAL)
    assert list(services.providers) == ["openai"]
    provider = services.providers["openai"]
    assert (provider.base_url, provider.key) == (base_url, key)
    assert "usual-key-1" in services.keys


def test_a_placeholder_key_is_not_masked():
    assert not Services(environment={"OPENAI_API_KEY": "ollama"}).keys


def test_the_default_model_is_the_first_that_a_provider_has():
    services = Services('[providers.openai]\n[providers.anthropic]\ndefault_model = "m"')
    assert services.model(None) == services.model("anthropic") == ("anthropic", "m")


def test_a_server_without_providers_says_how_to_get_one():
    with pytest.raises(NotAllowedError, match="--services"):
        Services().model(None)
    with pytest.raises(NotAllowedError, match="ANTHROPIC_API_KEY"):
        Services().model("anthropic/m")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("providers = [", "services.toml"),
        ('[providers.openai]\napi_key = "k"', "unknown field `api_key`"),
        ('[providers.acme]\nkey = "k"', "base_url of providers.acme"),
        ("[providers.ollama]", "base_url of providers.ollama"),
        ("[providers.groq]", "give a key"),
        ('[providers.acme]\nkind = "acme"', "unknown kind"),
        ('[providers.openai]\nregion = "eu"', "region is only for"),
        ('[providers.openai]\nkey = {env = "NOT_SET_ANYWHERE"}', "NOT_SET_ANYWHERE is not set"),
        ('[providers.openai]\nkey = "a\\nb"', "one line"),
        ("[providers.openai]\nprices.m = {input = -1, output = 1}", ">= 0"),
        ('default_model = "acme/m"', 'unknown model provider "acme"'),
        ('[mcp.x]\ncommand = "x"\nurl = "https://x.test"', "mcp.x: give command"),
    ],
)
def test_a_faulty_file_stops_the_start(tmp_path, text, words):
    (path := tmp_path / "services.toml").write_text(text)
    with pytest.raises(StartupError, match=words):
        read_services(path)


@pytest.mark.parametrize("kind", ["ai", "mcp"])
def test_a_type_whose_extra_is_missing_says_what_to_install(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    catalogue = build_registry(Policy(workspace=tmp_path), Limits(), []).catalogue
    assert f'pip install "dagwire[{kind}]"' in catalogue[kind].disabled_reason


def test_starting_a_server_imports_none_of_the_extras():
    program = "import sys, dagwire_server.boot.app; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"openai", "anthropic", "mcp", "httpx2"} & set(modules)
