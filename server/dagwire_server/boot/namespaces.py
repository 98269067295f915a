"""A server's engines, one for each namespace."""

import asyncio
import contextvars
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from dagwire_server.base import logs
from dagwire_server.base.errors import StartupError, UnavailableError
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.boot.config import Config
from dagwire_server.boot.namespace_config import NamespaceConfigs
from dagwire_server.graph.compiler import Compiler
from dagwire_server.nodes.registry import Registry, build_registry
from dagwire_server.runtime.engine import Engine, EngineOptions
from dagwire_server.runtime.services.upgrade import upgrade_runs
from dagwire_server.store.database import DEFAULT_NAMESPACE, Database
from dagwire_server.store.errors import StoreError
from dagwire_server.store.log import Store
from dagwire_server.telemetry.process import Telemetry

logger = logging.getLogger(__name__)

_POLL_SECONDS = 2


class Namespaces:
    def __init__(
        self,
        database: Database,
        namespace_configs: NamespaceConfigs,
        config: Config,
        *,
        on_open: Callable[[Engine], None],
        on_readiness: Callable[[bool], None],
    ) -> None:
        self._database = database
        self._namespace_configs = namespace_configs
        self._config = config
        self._telemetry = Telemetry(serves_metrics=config.http is not None)
        self.memory = MemoryBudget(config.limits.memory_bytes)
        self.engines: dict[str, Engine] = {}
        self._on_open = on_open
        self._on_readiness = on_readiness
        self._registries: dict[str, Registry] = {}
        self._stores: dict[str, Store] = {}
        self._opening: dict[str, asyncio.Task[Engine]] = {}
        self._unready: set[str] = set()
        self._draining = False

    @property
    def ready(self) -> bool:
        return not (self._draining or self._unready)

    async def open_known(self) -> None:
        """Raises StartupError and StoreError."""
        await self.engine(DEFAULT_NAMESPACE)
        if self._config.resume:
            for name in await self._database.token_store.list_namespaces():
                await self.engine(name)

    async def follow_forever(self) -> None:
        """Open those that other replicas make, whose runs may one day fall to this one."""
        reported: set[str] = set()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                names = await self._database.token_store.list_namespaces()
            except StoreError:
                continue
            for name in names:
                try:
                    await self.engine(name)
                except (StartupError, StoreError, UnavailableError) as error:
                    if name not in reported:
                        reported.add(name)
                        details = {"namespace": name, "error": str(error)}
                        logger.error("cannot open a namespace", extra=details)

    async def engine(self, name: str) -> Engine:
        """Opens it if need be. Raises StartupError, StoreError and UnavailableError."""
        if engine := self.engines.get(name):
            return engine
        if not self._draining:
            if name not in self._opening:
                # Its loops must not inherit the trace of the call that happened to open it.
                fresh = contextvars.Context()
                self._opening[name] = asyncio.create_task(self._open(name), context=fresh)
                self._opening[name].add_done_callback(lambda _: self._opening.pop(name))
            # It goes on if this caller gives up, and only a shutdown cancels it.
            await asyncio.wait([opening := self._opening[name]])
            if not opening.cancelled():
                return opening.result()
        raise UnavailableError("the server is shutting down")

    async def shut_down(self) -> None:
        """All drain at the same time, so that one grace period is enough."""
        self._draining = True
        self._on_readiness(False)
        for opening in self._opening.values():
            opening.cancel()
        await asyncio.gather(*self._opening.values(), return_exceptions=True)
        grace = self._config.grace_seconds
        await asyncio.gather(*(engine.shut_down(grace) for engine in self.engines.values()))

    def stop_waiting(self) -> None:
        for engine in self.engines.values():
            engine.stop_waiting()

    async def close(self) -> None:
        await asyncio.gather(*(registry.close() for registry in self._registries.values()))
        await self._telemetry.close()

    async def _open(self, name: str) -> Engine:
        """After a failure, the next try goes on from the parts that are there."""
        logs.NAMESPACE.set(name)
        config = replace(self._config, policy=self._namespace_configs.prepare_workspace(name))
        secrets, services = self._namespace_configs.of(name)
        if name not in self._registries:
            self._registries[name] = build_registry(
                config.policy,
                config.limits,
                config.plugins,
                services,
                config.delegated,
                self.memory,
            )
        if name not in self._stores:
            self._stores[name] = await self._database.store(name)
        observer = self._telemetry.observer(name)
        compiler = Compiler(self._registries[name].catalogue, secrets.values.keys(), config.limits)
        await upgrade_runs(self._stores[name], compiler)
        options = EngineOptions(
            config.limits,
            self.memory,
            config.resume,
            config.retention_ms,
            on_readiness=partial(self._set_readiness, name),
        )
        engine = await Engine.open(
            self._stores[name], self._registries[name], secrets, options, observer
        )
        self.engines[name] = engine
        self._on_open(engine)
        if name != DEFAULT_NAMESPACE:
            logger.info("opened a namespace", extra={"workspace": str(config.policy.workspace)})
        return engine

    def _set_readiness(self, name: str, ready: bool) -> None:
        (self._unready.discard if ready else self._unready.add)(name)
        self._on_readiness(self.ready)
