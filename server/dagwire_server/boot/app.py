"""Puts a server together, and takes it apart in the reverse order."""

import asyncio
import contextlib
import logging
import signal
import tempfile
from collections.abc import AsyncIterator, Coroutine, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import uvloop

from dagwire import local
from dagwire_server.api.auth.secrets import new_token, resolve_token
from dagwire_server.api.auth.token_cache import TokenCache
from dagwire_server.api.grpc_server import GrpcServer
from dagwire_server.api.health import Health
from dagwire_server.api.rpc.service import Service
from dagwire_server.base import logs
from dagwire_server.base.errors import StartupError
from dagwire_server.boot import tuning
from dagwire_server.boot.config import Config
from dagwire_server.boot.namespace_config import NamespaceConfigs
from dagwire_server.boot.namespaces import Namespaces
from dagwire_server.boot.saved_policies import save_policy
from dagwire_server.boot.waiting import open_when_reachable
from dagwire_server.store.errors import StoreError
from dagwire_server.store.opening import is_postgres_url, open_database, without_password

logger = logging.getLogger(__name__)


class Loops:
    """The server's background tasks. If one ends, the server is broken and must stop."""

    def __init__(self) -> None:
        self.ended: asyncio.Future[asyncio.Task[None]] = asyncio.Future()
        """The first task that ended."""

    def watch(self, tasks: Iterable[asyncio.Task[None]]) -> None:
        for task in tasks:
            task.add_done_callback(self._note_end)

    @contextlib.asynccontextmanager
    async def running(self, loop: Coroutine[None, None, None]) -> AsyncIterator[None]:
        self.watch([task := asyncio.create_task(loop)])
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    def _note_end(self, task: asyncio.Task[None]) -> None:
        if not self.ended.done():
            self.ended.set_result(task)


@dataclass(frozen=True, slots=True)
class Server:
    address: str
    token: str
    namespaces: Namespaces
    loops: Loops
    link: str
    """The web page's URL, if HTTP is served."""


def serve(config: Config) -> None:
    """Serve until SIGTERM or SIGINT. Raises StartupError."""
    tuning.limit_arenas()
    namespace_configs = NamespaceConfigs(config)
    logs.log_as_json(namespace_configs.all_secrets)
    try:
        uvloop.run(_serve(config, namespace_configs))
    except StartupError as error:
        raise StartupError(namespace_configs.all_secrets.mask(str(error))) from None


@contextlib.asynccontextmanager
async def embedded(config: Config) -> AsyncIterator[Server]:
    """An engine for this process alone, on a socket in a private folder."""
    namespace_configs = NamespaceConfigs(config)
    logs.log_as_text(namespace_configs.all_secrets)
    with tempfile.TemporaryDirectory(prefix="dagwire-") as folder:
        listen = f"unix:{folder}/socket"
        config = replace(config, listen=listen, token=new_token(), resume=False)
        async with running(config, namespace_configs) as server:
            yield server


@contextlib.asynccontextmanager
async def running(
    config: Config, namespace_configs: NamespaceConfigs, stop: asyncio.Event | None = None
) -> AsyncIterator[Server]:
    """The engines drain while the ports are open, so that workers can still hand in results.

    Given `stop`, it waits for its database until that is set.
    """
    tuning.allow_open_files()
    config = replace(config, limits=tuning.within_open_files(config.limits))
    token, health, loops = resolve_token(config.token), Health(), Loops()
    async with contextlib.AsyncExitStack() as stack:
        if config.health:
            port = health.port(config.health, config.limits.stall_ms)
            address = await stack.enter_async_context(port)
            logger.info("answering health checks", extra={"address": address})
        database = await open_when_reachable(
            lambda: open_database(config.store, config.blobs), stop
        )
        stack.push_async_callback(database.close)
        if config.resume and not is_postgres_url(config.store):
            save_policy(Path(config.store), config.policy)
        namespaces = Namespaces(
            database,
            namespace_configs,
            config,
            on_open=lambda engine: loops.watch(engine.loops),
            on_readiness=health.set_readiness,
        )
        stack.push_async_callback(namespaces.close)
        token_cache = TokenCache(database.token_store, token)
        await stack.enter_async_context(loops.running(token_cache.follow_forever()))

        service = Service(namespaces, token_cache, config.limits)
        grpc_server = GrpcServer(config, service, health)
        stack.push_async_callback(grpc_server.stop)
        http_server = None
        if config.http is not None:
            from dagwire_server.api.http.server import HttpServer

            http_server = HttpServer(config, grpc_server.address)
            stack.push_async_callback(http_server.stop)

        stack.push_async_callback(namespaces.shut_down)
        try:
            await namespaces.open_known()
        except StoreError as error:
            raise StartupError(f"the store is failing: {error}") from None
        if config.resume:
            await stack.enter_async_context(loops.running(namespaces.follow_forever()))
        tuning.tune_interpreter()
        if http_server:
            await http_server.start(service)
        await grpc_server.start()
        health.note_serving(ready=namespaces.ready)
        link = http_server.link if http_server else ""
        yield Server(grpc_server.address, token, namespaces, loops, link)


async def _serve(config: Config, namespace_configs: NamespaceConfigs) -> None:
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    async with running(config, namespace_configs, stop) as server:
        where = {"address": server.address, "store": without_password(config.store)}
        if server.link:
            where["link"] = server.link
        if not config.token:
            where["token_file"] = str(local.token_file())
        logger.info("serving", extra=where)
        ended = server.loops.ended
        ended.add_done_callback(lambda _: stop.set())
        await stop.wait()
        if ended.done():
            logger.critical("a bug stops the server", exc_info=ended.result().exception())
            raise StartupError("the engine stopped: see the log")
        logger.info("shutting down", extra={"grace_seconds": config.grace_seconds})
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, server.namespaces.stop_waiting)
    logger.info("stopped")
