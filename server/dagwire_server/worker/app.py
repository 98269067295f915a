"""Puts a worker together, and sees it through to its last result."""

import asyncio
import contextlib
import ctypes
import logging
import signal
import sys
import uuid
from dataclasses import dataclass

import uvloop

from dagwire.endpoint import Endpoint
from dagwire.v1 import worker_pb2 as pb
from dagwire_server import hosting, logs
from dagwire_server.config import Policy
from dagwire_server.limits import Limits
from dagwire_server.nodes.registry import Registry
from dagwire_server.worker.attempt import NO_SECRETS
from dagwire_server.worker.link import Link
from dagwire_server.worker.offer import served_registry, served_type
from dagwire_server.worker.workload import Workload

logger = logging.getLogger(__name__)

_FAREWELL_SECONDS = 5
"""How long the last results may take to be acknowledged, once the grace has run out."""
_PR_SET_DUMPABLE = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerConfig:
    endpoint: Endpoint
    name: str
    capacity: int
    plugins: tuple[str, ...]
    builtins: tuple[str, ...]
    """The built-in types that it serves in the server's place, under `policy`."""
    policy: Policy
    limits: Limits
    grace_seconds: float


def work(config: WorkerConfig) -> None:
    """Work until SIGTERM or SIGINT. Raises StartupError, and DagwireError if it is refused."""
    logs.log_as_json(NO_SECRETS)
    policy = config.policy
    if config.builtins:
        policy = hosting.prepare_workspace(policy, config.plugins, config.endpoint.files)
        _hide_from_children()
    registry = served_registry(policy, config.limits, config.plugins, config.builtins)
    hosting.tune_process()
    uvloop.run(_work(config, registry))


async def _work(config: WorkerConfig, registry: Registry) -> None:
    hello = pb.Hello(
        worker_id=uuid.uuid4().hex,
        name=config.name,
        types=map(served_type, registry.catalogue.values()),
        capacity=config.capacity,
    )
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    offer = {"types": list(registry.catalogue), "capacity": config.capacity}
    logger.info("starting", extra={"worker_id": hello.worker_id, **offer})

    workload = Workload(registry, config.limits)
    linked = asyncio.create_task(Link(config.endpoint, hello, workload).run())
    stopping = asyncio.create_task(_stop_when_told(workload, signals, config.grace_seconds))
    try:
        ended, _ = await asyncio.wait([linked, stopping], return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()
    finally:
        linked.cancel()
        stopping.cancel()
        await workload.close()
    logger.info("stopped")


async def _stop_when_told(workload: Workload, signals: asyncio.Queue[int], grace: float) -> None:
    """The link ends by itself once it is drained. This returns if that takes too long."""
    await signals.get()
    logger.info("draining", extra={"grace_seconds": grace})
    workload.outbox.drain()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(signals.get(), grace)
    workload.give_up()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(signals.get(), _FAREWELL_SECONDS)
    logger.warning("leaving without the server's word", extra={"results": len(workload.held())})


def _hide_from_children() -> None:
    """A command runs as the same user, and could read the token in /proc/PID/environ."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
