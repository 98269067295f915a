"""Puts a server together, and takes it apart in the reverse order."""

import asyncio
import contextlib
import gc
import logging
import resource
import signal
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from pathlib import Path

import uvloop

from dagwire import local
from dagwire_server import logs
from dagwire_server.api.auth import new_token, resolve_token
from dagwire_server.api.server import GrpcServer
from dagwire_server.api.service import Service
from dagwire_server.config import Config, Policy
from dagwire_server.errors import StartupError
from dagwire_server.masking import Secrets
from dagwire_server.nodes.registry import build_registry
from dagwire_server.nodes.services import Services, read_services
from dagwire_server.runtime.engine import Engine
from dagwire_server.secret_sources import read_secrets
from dagwire_server.store.database import DEFAULT_NAMESPACE
from dagwire_server.store.opening import files_of_store, open_database, without_password

logger = logging.getLogger(__name__)

_OPEN_FILES = 65_536


@dataclass(frozen=True, slots=True)
class Server:
    address: str
    token: str
    engine: Engine
    link: str
    """Of the web page, if HTTP is served."""


def serve(config: Config) -> None:
    """Serve until SIGTERM or SIGINT. Raises StartupError."""
    services = read_services(config.services)
    secrets = Secrets(read_secrets(config), hidden=services.keys)
    logs.log_as_json(secrets)
    uvloop.run(_serve(config, secrets, services))


@contextlib.asynccontextmanager
async def embedded(config: Config) -> AsyncIterator[Server]:
    """An engine for this process alone, on a socket in a private folder."""
    services = read_services(config.services)
    secrets = Secrets(read_secrets(config), hidden=services.keys)
    logs.log_as_text(secrets)
    with tempfile.TemporaryDirectory(prefix="dagwire-") as folder:
        listen = f"unix:{folder}/socket"
        config = replace(config, listen=listen, token=new_token(), resume=False)
        async with running(config, secrets, services) as server:
            yield server


@contextlib.asynccontextmanager
async def running(config: Config, secrets: Secrets, services: Services) -> AsyncIterator[Server]:
    token = resolve_token(config.token)
    async with contextlib.AsyncExitStack() as stack:
        policy = _prepare_workspace(config)
        registry = build_registry(policy, config.limits, config.plugins, services, config.delegated)
        stack.push_async_callback(registry.close)
        database = await open_database(config.store)
        stack.push_async_callback(database.close)
        grpc_server = GrpcServer(config, token)
        stack.push_async_callback(grpc_server.stop)
        http_server = None
        if config.http is not None:
            from dagwire_server.api.http.server import HttpServer

            http_server = HttpServer(config, grpc_server.address)
            stack.push_async_callback(http_server.stop)
        _tune_process()
        store = await database.store(DEFAULT_NAMESPACE)
        engine = await Engine.open(store, registry, secrets, config)
        stack.push_async_callback(engine.shut_down, config.grace_seconds)
        service = Service(engine, token)
        await grpc_server.start(service)
        if http_server:
            await http_server.start(service)
        yield Server(grpc_server.address, token, engine, http_server.link if http_server else "")


async def _serve(config: Config, secrets: Secrets, services: Services) -> None:
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    async with running(config, secrets, services) as server:
        where = {"address": server.address, "store": without_password(config.store)}
        if server.link:
            where["link"] = server.link
        if not config.token:
            where["token_file"] = str(local.token_file())
        logger.info("serving", extra=where)
        # Without one of its loops a server would look well, and leave work undone.
        for engine_loop in server.engine.loops:
            engine_loop.add_done_callback(lambda _: stop.set())
        await stop.wait()
        for engine_loop in filter(asyncio.Task.done, server.engine.loops):
            logger.critical("a bug stops the server", exc_info=engine_loop.exception())
            raise StartupError("the engine stopped: see the log")
        logger.info("shutting down", extra={"grace_seconds": config.grace_seconds})
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, server.engine.stop_waiting)
    logger.info("stopped")


def _prepare_workspace(config: Config) -> Policy:
    policy = config.policy
    try:
        policy.workspace.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StartupError(
            f"cannot use the workspace {policy.workspace}: {error.strerror}"
        ) from None
    own = [
        local.token_file(),
        config.tls_key,
        config.tls_cert,
        config.secrets_folder,
        config.services,
    ]
    plugins = [Path(plugin) for plugin in config.plugins if plugin.endswith(".py")]
    hidden = [*files_of_store(config.store), *(path.resolve() for path in (*own, *plugins) if path)]
    return replace(policy, hidden=(*policy.hidden, *hidden))


def _tune_process() -> None:
    # Each running command holds a few descriptors, and the usual allowance is 1,024 or less.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < _OPEN_FILES:
        with contextlib.suppress(ValueError):
            wanted = min(hard, _OPEN_FILES) if hard > 0 else _OPEN_FILES
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    # A graph is a burst of objects without cycles, which the default thresholds scan over and over.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
