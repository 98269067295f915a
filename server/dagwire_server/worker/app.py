"""Puts a worker together, and sees it through to its last result."""

import asyncio
import contextlib
import ctypes
import logging
import os
import signal
import sys
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

import uvloop

from dagwire import local
from dagwire.endpoint import Endpoint
from dagwire.v1 import worker_pb2 as pb
from dagwire_server import logs, tuning
from dagwire_server.config import Policy
from dagwire_server.errors import StartupError
from dagwire_server.masking import Secrets
from dagwire_server.worker.link import Link
from dagwire_server.worker.wire import HostSettings
from dagwire_server.worker.workload import Workload

logger = logging.getLogger(__name__)

_FAREWELL_SECONDS = 5
"""How long the last results may take to be acknowledged, once the worker has given up."""
_PR_SET_DUMPABLE = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerConfig:
    endpoint: Endpoint
    name: str
    capacity: int
    grace_seconds: float
    host: HostSettings


def work(config: WorkerConfig) -> None:
    """Work until SIGTERM or SIGINT. Raises StartupError, and DagwireError if it is refused."""
    logs.log_as_json(Secrets({}))
    settings = config.host
    if settings.builtins:
        settings = replace(settings, policy=_prepare_workspace(config))
        _keep_token_from_commands()
    tuning.tune_collector()
    uvloop.run(_work(config, settings))


async def _work(config: WorkerConfig, settings: HostSettings) -> None:
    workload = Workload()
    types = await workload.host.start(settings)
    hello = pb.Hello(
        worker_id=uuid.uuid4().hex, name=config.name, types=types, capacity=config.capacity
    )
    signals: asyncio.Queue[None] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
    offer = {"types": [each.name for each in types], "capacity": config.capacity}
    logger.info("starting", extra={"worker_id": hello.worker_id, **offer})

    linked = asyncio.create_task(Link(config.endpoint, hello, workload).run())
    told = asyncio.create_task(_drain_when_told(workload, signals, config.grace_seconds))
    host_ended = workload.host.ended
    ended, _ = await asyncio.wait([linked, told, host_ended], return_when=asyncio.FIRST_COMPLETED)

    told.cancel()
    workload.outbox.drain()
    await workload.give_up()
    try:
        await asyncio.wait_for(linked, _FAREWELL_SECONDS)
    except TimeoutError:
        logger.warning("leaving unacknowledged results", extra={"count": len(workload.held())})
    if host_ended in ended:
        raise host_ended.result()
    logger.info("stopped")


async def _drain_when_told(workload: Workload, signals: asyncio.Queue[None], grace: float) -> None:
    """The link ends by itself once it is drained. This returns if there is no more time for it."""
    await signals.get()
    logger.info("draining", extra={"grace_seconds": grace})
    workload.outbox.drain()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(signals.get(), grace)


def _prepare_workspace(config: WorkerConfig) -> Policy:
    policy = config.host.policy
    try:
        policy.workspace.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StartupError(
            f"cannot use the workspace {policy.workspace}: {error.strerror}"
        ) from None
    code = (Path(plugin) for plugin in config.host.plugins if plugin.endswith(".py"))
    own = (local.token_file(), *config.endpoint.files, *code)
    return replace(policy, hidden=tuple(path.resolve() for path in own if path))


def _keep_token_from_commands() -> None:
    """They run as the same user, and could read an ancestor's environment and memory in /proc."""
    os.environ.pop("DAGWIRE_TOKEN", None)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
