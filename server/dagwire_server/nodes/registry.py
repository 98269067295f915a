"""Every node type that a server knows: the built-in ones, then the plugins'."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace

from dagwire.authoring import NodeDefinition
from dagwire.execution.errors import SetupError
from dagwire.execution.plugins import load_plugins
from dagwire_server.base.errors import StartupError
from dagwire_server.base.limits import Limits
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.base.values import quote
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.nodes.agent.node import AGENT
from dagwire_server.nodes.ai.node import ai_type
from dagwire_server.nodes.builtin import Builtin
from dagwire_server.nodes.files.file import file_type
from dagwire_server.nodes.files.workspace import Workspace
from dagwire_server.nodes.human import HUMAN
from dagwire_server.nodes.mcp.node import mcp_type
from dagwire_server.nodes.network.addresses import AddressRules
from dagwire_server.nodes.network.dns import DNS
from dagwire_server.nodes.network.http import http_type
from dagwire_server.nodes.network.tcp import tcp_type
from dagwire_server.nodes.policy import Policy
from dagwire_server.nodes.process.commands import Commands
from dagwire_server.nodes.process.shell import process_types
from dagwire_server.nodes.process.supervisor import Supervisor
from dagwire_server.nodes.pure import NOOP, SLEEP, VALUE
from dagwire_server.nodes.services import Services
from dagwire_server.nodes.subgraph import GRAPH

DELEGABLE = ("shell", "script", "file")


@dataclass(slots=True)
class Registry:
    catalogue: dict[str, TypeInfo] = field(default_factory=dict)
    handlers: dict[str, NodeDefinition] = field(default_factory=dict)
    """Those of the types that are not pure."""
    resources: AsyncExitStack = field(default_factory=AsyncExitStack)
    plugins: Sequence[str] = ()
    """What was loaded, so that another process can load it too."""

    async def close(self) -> None:
        """Close the pooled connections, and kill whatever processes are left."""
        await self.resources.aclose()


def build_registry(
    policy: Policy,
    limits: Limits,
    plugins: Sequence[str],
    services: Services | None = None,
    delegated: Sequence[str] = (),
    memory: MemoryBudget | None = None,
) -> Registry:
    """Raises `StartupError`. Nothing is opened or started until a node needs it."""
    registry = builtin_registry(policy, limits, services, memory)
    registry.plugins = plugins
    for name in delegated:
        if name not in DELEGABLE:
            raise StartupError(f"workers can serve {', '.join(DELEGABLE)}, but not {quote(name)}")
        # What may be run and touched is then the worker's policy.
        kind = replace(registry.catalogue[name], remote=True, disabled_reason="", review=None)
        registry.catalogue[name] = kind
        registry.handlers.pop(name, None)

    try:
        definitions = load_plugins(plugins, builtins=registry.catalogue)
    except SetupError as error:
        raise StartupError(error.message) from error
    for definition in definitions:
        name = definition.name
        registry.handlers[name] = definition
        registry.catalogue[name] = TypeInfo(
            name=name,
            description=definition.description,
            params_schema=definition.params_schema,
            output_schema=definition.output_schema,
            checks_output=True,
            is_builtin=False,
            code_version=definition.code_version,
            blocking=definition.blocking,
            idempotent=definition.idempotent,
        )
    return registry


def builtin_registry(
    policy: Policy,
    limits: Limits,
    services: Services | None = None,
    memory: MemoryBudget | None = None,
) -> Registry:
    registry = Registry()
    memory = memory or MemoryBudget(limits.memory_bytes)
    for builtin in _builtins(policy, limits, services or Services(), memory, registry.resources):
        info = registry.catalogue[builtin.info.name] = builtin.info
        if builtin.call:
            registry.handlers[info.name] = NodeDefinition(
                name=info.name,
                description=info.description,
                call=builtin.call,
                blocking=info.blocking,
                idempotent=info.idempotent,
                params_schema=info.params_schema,
                output_schema=info.output_schema,
            )
    return registry


def _builtins(
    policy: Policy,
    limits: Limits,
    services: Services,
    memory: MemoryBudget,
    resources: AsyncExitStack,
) -> list[Builtin]:
    commands = Commands(policy)
    workspace = Workspace(policy, commands.programs)
    supervisor = Supervisor(limits, withheld=services.variables)
    resources.push_async_callback(supervisor.close)
    rules = AddressRules(policy.allowed_hosts)
    return [
        NOOP,
        VALUE,
        SLEEP,
        HUMAN,
        GRAPH,
        AGENT,
        *process_types(commands, workspace, supervisor, limits, memory),
        file_type(workspace, limits, memory),
        http_type(rules, policy.proxy, limits, memory, resources),
        DNS,
        tcp_type(rules),
        ai_type(services, limits, memory, resources),
        mcp_type(services, supervisor, limits, resources),
    ]
