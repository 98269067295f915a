"""The model providers and MCP servers that the operator has named, and their keys."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from dagwire_server.base.errors import StartupError
from dagwire_server.base.text import read_text
from dagwire_server.base.values import quote
from dagwire_server.nodes.builtin import NotAllowedError
from dagwire_server.nodes.services_file import (
    CLOUD_KINDS,
    KINDS,
    SELF_HOSTED_KINDS,
    McpServer,
    Provider,
    ServicesFile,
    Text,
)

_OFFICIAL_URLS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
# A shorter key is a placeholder such as "none" or "ollama", and masking it would damage outputs.
_SHORTEST_KEY_CHARS = 8
_HEADER_VALUE = re.compile(r"[ -~]*")


class Services:
    """What a file and an environment set up. Raises `ValueError` if it makes no sense."""

    def __init__(
        self,
        toml: str = "",
        folder: Path = Path(),
        environment: Mapping[str, str] | None = None,
        namespace: str = "",
    ) -> None:
        """`namespace`, empty for the default one, is for hints that say where to set things."""
        self._file = f"{namespace}/services.toml" if namespace else "--services"
        self._prefix = variable_prefix(namespace) if namespace else ""
        file = msgspec.convert(tomllib.loads(toml), ServicesFile)
        self._environment = environment or {}
        self.keys: set[str] = set()
        """What to mask."""
        self.variables: set[str] = set()
        """The names of the variables that hold keys, which no child process inherits."""
        self.providers = file.providers
        self.mcp = file.mcp

        for kind in _OFFICIAL_URLS:
            self._adopt_usual_variables(kind)
        for name, provider in self.providers.items():
            self._settle_provider(name, provider)
        for name, server in self.mcp.items():
            self._settle_server(f"mcp.{name}", server, folder)

        with_default = (name for name, each in self.providers.items() if each.default_model)
        self.default_model = file.default_model or next(with_default, "")
        if self.default_model:
            try:
                self.model(self.default_model)
            except NotAllowedError as error:
                raise ValueError(f"default_model: {error.objection.message}") from None

    def model(self, wanted: str | None) -> tuple[str, str]:
        """The provider's name and the model's, for a node's `model`."""
        if not (wanted := wanted or self.default_model):
            hint = f"write model: PROVIDER/NAME, or set default_model in {self._file}"
            raise NotAllowedError("model", "the server has no default model", hint)
        name, _, model = wanted.partition("/")
        advice = f"write model: PROVIDER/NAME, and name the provider in {self._file}"
        if name in _OFFICIAL_URLS:
            variable = f"{self._prefix}{name.upper()}_API_KEY"
            advice = f"start the server with {variable}, or name it in {self._file}"
        provider = self._named("model", "model provider", name, self.providers, advice)
        if not (model := model or provider.default_model):
            message = f"the provider {quote(name)} has no default model"
            raise NotAllowedError("model", message, f"write model: {name}/NAME")
        check_listed("model", model, provider.models)
        return name, model

    def server(self, name: str) -> McpServer:
        return self._named("server", "MCP server", name, self.mcp, f"name it in {self._file}")

    def _named[Service](
        self, param: str, what: str, name: str, services: Mapping[str, Service], advice: str
    ) -> Service:
        if name not in services:
            known = f"{self._file} has {', '.join(services) or 'none'}"
            raise NotAllowedError(param, f"unknown {what} {quote(name)} ({known})", advice)
        return services[name]

    def _adopt_usual_variables(self, kind: str) -> None:
        """The key and the address count as a pair, so neither is combined with the file's."""
        key = self._key(f"{kind.upper()}_API_KEY")
        base_url = self._environment.get(f"{kind.upper()}_BASE_URL", "")
        if key or base_url:
            provider = self.providers.setdefault(kind, Provider())
            if not (provider.key or provider.base_url) and provider.kind in ("", kind):
                provider.key, provider.base_url = key, base_url

    def _settle_provider(self, name: str, provider: Provider) -> None:
        where = f"providers.{name}"
        if not name or "/" in name:
            raise ValueError(f'{where}: a name is needed, without "/"')
        # An address alone is taken for one that imitates OpenAI, as most servers do.
        by_name = name == "anthropic" or (name in KINDS and not provider.base_url)
        kind = provider.kind = provider.kind or (name if by_name else "openai")
        if kind not in KINDS:
            raise ValueError(f"{where}: unknown kind {quote(kind)}; use one of {', '.join(KINDS)}")
        # Were this the default under any name, a forgotten line would send the key elsewhere.
        if name == kind:
            provider.base_url = provider.base_url or _OFFICIAL_URLS.get(name, "")
        if provider.base_url or kind in (*_OFFICIAL_URLS, *SELF_HOSTED_KINDS):
            _check_url(f"the base_url of {where}", provider.base_url)
        if provider.api and kind not in ("openai", "azure"):
            raise ValueError(f"{where}: api is only for the kinds openai and azure")
        if provider.region and kind not in CLOUD_KINDS:
            raise ValueError(f"{where}: region is only for the kinds {', '.join(CLOUD_KINDS)}")
        if not (provider.base_url or provider.key or kind in CLOUD_KINDS):
            raise ValueError(f"{where}: give a key, or the base_url of a server that needs none")
        provider.options = {key: self._read(where, text) for key, text in provider.options.items()}
        self._settle_credentials(where, provider)

    def _settle_server(self, where: str, server: McpServer, folder: Path) -> None:
        for_command = server.command or server.args or server.env or server.dir
        for_url = server.url or server.key or server.headers
        if not (server.command or server.url) or (for_command and for_url):
            raise ValueError(f"{where}: give command (args, env, dir) or url (key, headers)")
        if server.url:
            _check_url(f"the url of {where}", server.url)
        server.dir = str(folder / server.dir)
        server.env = {name: self._read(where, value) for name, value in server.env.items()}
        self._settle_credentials(where, server)

    def _settle_credentials(self, where: str, service: Provider | McpServer) -> None:
        service.key = key = self._read(where, service.key).strip()
        self._mask(key)
        headers = {name: self._read(where, value) for name, value in service.headers.items()}
        service.headers = {**headers}
        if not _HEADER_VALUE.fullmatch("".join([key, *headers.values()])):
            raise ValueError(f"{where}: a key or a header must be one line of ASCII")

    def _read(self, where: str, text: Text) -> str:
        if isinstance(text, str):
            return text
        if not (value := self._key(text.env)):
            raise ValueError(f"{where}: the variable {text.env} is not set")
        return value

    def _key(self, variable: str) -> str:
        self.variables.add(variable)
        self._mask(key := self._environment.get(variable, "").strip())
        return key

    def _mask(self, key: str) -> None:
        if len(key) >= _SHORTEST_KEY_CHARS:
            self.keys.add(key)


def read_services(path: Path | None) -> Services:
    """Raises `StartupError`."""
    try:
        if path is None:
            return Services(environment=os.environ)
        return Services(read_text(path), path.absolute().parent, os.environ)
    except OSError as error:
        raise StartupError(f"cannot read the services file {path}: {error.strerror}") from None
    except ValueError as error:
        raise StartupError(f"{path or 'the environment'}: {error}") from None


def check_listed(param: str, name: str, listed: tuple[str, ...] | None) -> None:
    if listed is not None and name not in listed:
        message = f"the {param} {quote(name)} is not listed in the services file"
        raise NotAllowedError(param, message, f"use one of: {', '.join(listed)}")


def variable_prefix(namespace: str) -> str:
    return f"DAGWIRE_NAMESPACE_{namespace.upper().replace('-', '_')}__"


def _check_url(what: str, url: str) -> None:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise ValueError(f"{what} must be an http:// or https:// URL, without a password")
