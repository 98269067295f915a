"""What the operator gives each namespace: its secrets, its services and its workspace."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dagwire_server.base.errors import StartupError
from dagwire_server.base.masking import Secrets
from dagwire_server.base.text import read_text
from dagwire_server.boot.config import Config
from dagwire_server.boot.confinement import make_workspace, withhold_credentials
from dagwire_server.boot.secrets import read_secrets
from dagwire_server.nodes.policy import Policy
from dagwire_server.nodes.services import Services, read_services, variable_prefix
from dagwire_server.store.blobs.locations import blobs_folder, blobs_variables
from dagwire_server.store.database import DEFAULT_NAMESPACE, NAMESPACE, NAMESPACE_RULE
from dagwire_server.store.opening import files_of_store, store_passwords, variables_holding

_VARIABLE = re.compile(r"DAGWIRE_NAMESPACE_([A-Z0-9_]+?)__(.+)")


class NamespaceConfig(NamedTuple):
    secrets: Secrets
    services: Services


class NamespaceConfigs:
    """All are read at the start, so that a fault is found then and the log can mask them."""

    def __init__(self, config: Config) -> None:
        """Takes the credentials out of the environment. Raises StartupError."""
        self._config = config
        self._workspaces: dict[str, Path] = {}
        passwords = store_passwords(config.store)
        default = _namespace_config(
            config.secrets_folder, config.secrets, read_services(config.services)
        )
        self._withheld = default.services.variables | variables_holding(passwords)
        self._withheld |= blobs_variables(config.blobs)
        self._given = {DEFAULT_NAMESPACE: default, **_read_namespaces(config.namespaces_folder)}
        withhold_credentials(shared=self._withheld)

        self.all_secrets = default.secrets
        """For the log alone: masking them in outputs would confirm a guess at another's secret."""
        if passwords or len(self._given) > 1:
            for secrets, services in self._given.values():
                passwords.update(secrets.values.values(), services.keys)
            self.all_secrets = Secrets({}, hidden=passwords)

    def of(self, namespace: str) -> NamespaceConfig:
        config = self._given.get(namespace) or NamespaceConfig(
            Secrets({}), Services(namespace=namespace)
        )
        config.services.variables |= self._withheld
        return config

    def prepare_workspace(self, namespace: str) -> Policy:
        """Raises StartupError."""
        config, policy = self._config, self._config.policy
        workspace = policy.workspace
        if namespace != DEFAULT_NAMESPACE:
            parent = config.namespace_workspaces or Path(f"{workspace.resolve()}.namespaces")
            workspace = parent.absolute() / namespace
        real = workspace.resolve()
        for other, taken in self._workspaces.items():
            if other != namespace and (real.is_relative_to(taken) or taken.is_relative_to(real)):
                raise StartupError(
                    f"the workspaces of the namespaces {namespace} ({real}) and {other} ({taken}) "
                    "would overlap: give --namespace-workspaces a folder apart from --workspace"
                )
        policy = replace(policy, workspace=workspace)
        policy = make_workspace(policy, config.plugins, _own_files(config))
        self._workspaces[namespace] = real
        return policy


def _namespace_config(
    folder: Path | None, variables: Mapping[str, str], services: Services
) -> NamespaceConfig:
    return NamespaceConfig(Secrets(read_secrets(folder, variables), hidden=services.keys), services)


def _read_namespaces(root: Path | None) -> dict[str, NamespaceConfig]:
    variables: dict[str, dict[str, str]] = {}
    for variable, value in os.environ.items():
        if match := _VARIABLE.fullmatch(variable):
            variables.setdefault(match[1].lower().replace("_", "-"), {})[match[2]] = value
    try:
        # Kubernetes keeps its own bookkeeping in a mounted folder, under names with dots.
        paths = [path for path in root.iterdir() if not path.name.startswith(".")] if root else []
        folders = {path.name: path for path in paths if path.is_dir()}
    except OSError as error:
        raise StartupError(f"cannot read {error.filename}: {error.strerror}") from None

    namespace_configs = {}
    for name in sorted({*variables, *folders}):
        try:
            namespace_configs[name] = _read_namespace(
                name, folders.get(name), variables.get(name, {})
            )
        except OSError as error:
            raise StartupError(f"cannot read {error.filename}: {error.strerror}") from None
        except (StartupError, ValueError) as error:
            raise StartupError(f"the namespace {name}: {error}") from None
    return namespace_configs


def _read_namespace(
    name: str, folder: Path | None, variables: Mapping[str, str]
) -> NamespaceConfig:
    """`variables` stand in for the environment, which holds the default namespace's keys."""
    if name == DEFAULT_NAMESPACE:
        raise ValueError("it takes DAGWIRE_SECRET_<NAME>, --secrets-folder and --services")
    if not NAMESPACE.fullmatch(name):
        raise ValueError(f"a name has {NAMESPACE_RULE}")
    present = {path.name: path for path in folder.iterdir()} if folder else {}
    if file := present.get("services.toml"):
        try:
            toml = read_text(file)
            services = Services(toml, file.absolute().parent, variables, name)
        except ValueError as error:
            prefix = variable_prefix(name)
            raise ValueError(f"{file}, whose variables are set as {prefix}NAME: {error}") from None
    else:
        services = Services(environment=variables, namespace=name)
    services.variables.clear()  # Their real names begin with DAGWIRE_, which no child inherits.
    secrets = {
        variable.removeprefix("SECRET_"): value
        for variable, value in variables.items()
        if variable.startswith("SECRET_")
    }
    return _namespace_config(present.get("secrets"), secrets, services)


def _own_files(config: Config) -> list[Path | None]:
    return [
        *files_of_store(config.store),
        blobs_folder(config.blobs),
        config.tls_key,
        config.tls_cert,
        config.tls_client_ca,
        config.secrets_folder,
        config.services,
        config.namespaces_folder,
    ]
