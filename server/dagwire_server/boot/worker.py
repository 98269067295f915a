"""`dagwire worker`: the SDK's worker, with the server's built-in types, log format and tuning."""

import asyncio
import ctypes
import logging
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import uvloop

from dagwire.authoring import NodeContext, NodeDefinition, NodeError
from dagwire.execution.errors import SetupError
from dagwire.execution.plugins import load_plugins
from dagwire.execution.registry import HandlerRegistry
from dagwire.worker.lifecycle import WorkerConfig, serve
from dagwire.worker.process_host import HostSettings, ProcessHost
from dagwire_server.base import logs
from dagwire_server.base.limits import Limits
from dagwire_server.base.values import quote
from dagwire_server.boot import tuning
from dagwire_server.boot.confinement import make_workspace, withhold_credentials
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.graph.params import params_problems
from dagwire_server.nodes.policy import Policy

logger = logging.getLogger(__name__)

_PR_SET_DUMPABLE = 4


def work(
    config: WorkerConfig,
    plugins: Sequence[str],
    builtins: Sequence[str],
    policy: Policy,
    limits: Limits,
) -> None:
    """Work until SIGTERM or SIGINT. `builtins` are served in the server's place, under `policy`.

    Raises StartupError or DagwireError.
    """
    logs.log_as_json(None)
    limits = replace(limits, running_nodes=config.capacity)
    if builtins:
        policy = make_workspace(policy, plugins, config.endpoint.files)
    _keep_token_from_handlers()
    tuning.tune_interpreter()
    load = partial(_set_up_host, plugins, builtins, policy, limits)
    uvloop.run(_serve_until_signalled(config, HostSettings(load, limits)))


async def _serve_until_signalled(config: WorkerConfig, settings: HostSettings) -> None:
    stops: asyncio.Queue[None] = asyncio.Queue()

    def listen() -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stops.put_nowait, None)

    # Until the plugins have loaded there is nothing to drain, so a signal ends the process.
    await serve(config, partial(ProcessHost, settings, config.endpoint), stops, on_start=listen)


def _keep_token_from_handlers() -> None:
    """They run as the same user, and could read an ancestor's environment and memory in /proc."""
    withhold_credentials()
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def _set_up_host(
    plugins: Sequence[str], builtins: Sequence[str], policy: Policy, limits: Limits
) -> HandlerRegistry:
    """This runs in the host's process, which alone needs to import the built-in types."""
    from dagwire_server.nodes.registry import DELEGABLE, builtin_registry

    tuning.limit_arenas()
    logs.log_as_json(None)
    every = builtin_registry(policy, limits)
    definitions = load_plugins(plugins, builtins=every.catalogue)
    served = HandlerRegistry(plugins, resources=every.resources)
    for name in builtins:
        if name not in DELEGABLE:
            raise SetupError(f"--serve takes any of {','.join(DELEGABLE)}, not {quote(name)}")
        kind = served.catalogue[name] = every.catalogue[name]
        served.handlers[name] = _under_policy(every.handlers[name], kind)
        if reason := kind.disabled_reason:
            logger.warning("every node of a type will fail", extra={"type": name, "why": reason})
    served.add(definitions)
    if not served.handlers:
        raise SetupError("a worker needs something to serve: give --plugin or --serve")
    tuning.allow_open_files()
    tuning.tune_interpreter()
    return served


def _under_policy(handler: NodeDefinition, kind: TypeInfo) -> NodeDefinition:
    """The server does not know this worker's policy, so the params are judged again here."""

    def call(context: NodeContext) -> Any:
        for problem in params_problems(kind, context.params):
            raise NodeError(str(problem), reason=problem.reason, retryable=False)
        return handler.call(context)

    return replace(handler, call=call)
