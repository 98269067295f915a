"""Puts a worker together, and sees it through to its last result."""

import asyncio
import contextlib
import ctypes
import logging
import signal
import sys
import uuid
from dataclasses import dataclass, replace

import uvloop

from dagwire.endpoint import Endpoint
from dagwire.errors import UnavailableError
from dagwire.v1 import worker_pb2 as pb
from dagwire_server.base import logs
from dagwire_server.boot import tuning
from dagwire_server.boot.confinement import make_workspace, withhold_credentials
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
    """Work until SIGTERM or SIGINT.

    Raises StartupError, and DagwireError if it is refused or leaves results undelivered.
    """
    logs.log_as_json(None)
    limits = replace(config.host.limits, running_nodes=config.capacity)
    settings = replace(config.host, limits=limits)
    if settings.builtins:
        policy = make_workspace(settings.policy, settings.plugins, config.endpoint.files)
        settings = replace(settings, policy=policy)
    _keep_token_from_handlers()
    tuning.tune_interpreter()
    uvloop.run(_work(config, settings))


async def _work(config: WorkerConfig, settings: HostSettings) -> None:
    workload = Workload(settings)
    types = await workload.start()
    hello = pb.Hello(
        worker_id=uuid.uuid4().hex,
        name=config.name,
        types=types,
        capacity=config.capacity,
        isolates=True,
    )
    signals: asyncio.Queue[None] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
    offer = {"types": [each.name for each in types], "capacity": config.capacity}
    logger.info("starting", extra={"worker_id": hello.worker_id, **offer})

    linked = asyncio.create_task(Link(config.endpoint, hello, workload).run())
    told = asyncio.create_task(_drain_when_told(workload, signals, config.grace_seconds))
    hosting = asyncio.create_task(workload.replace_hosts())
    ended, _ = await asyncio.wait([linked, told, hosting], return_when=asyncio.FIRST_COMPLETED)

    told.cancel()
    hosting.cancel()
    workload.outbox.drain()
    await workload.give_up()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(linked, _FAREWELL_SECONDS)
    if hosting in ended:
        raise hosting.result()
    if count := len(workload.held()):
        message = (
            f"the server at {config.endpoint.address} never acknowledged {count} of the results"
        )
        raise UnavailableError(message, "UNAVAILABLE")
    logger.info("stopped")


async def _drain_when_told(workload: Workload, signals: asyncio.Queue[None], grace: float) -> None:
    """The link ends by itself once it is drained. This returns if there is no more time for it."""
    await signals.get()
    logger.info("draining", extra={"grace_seconds": grace})
    workload.outbox.drain()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(signals.get(), grace)


def _keep_token_from_handlers() -> None:
    """They run as the same user, and could read an ancestor's environment and memory in /proc."""
    withhold_credentials()
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
