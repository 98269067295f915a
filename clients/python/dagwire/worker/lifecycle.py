"""A worker from its start to its last result."""

import asyncio
import contextlib
import logging
import socket
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from dagwire.endpoint import Endpoint
from dagwire.errors import UnavailableError
from dagwire.v1 import worker_pb2 as pb
from dagwire.worker.host import HostFactory
from dagwire.worker.stream import WorkStream
from dagwire.worker.workload import Workload
lazy from dagwire.worker.health import health_port

logger = logging.getLogger(__name__)

_LAST_RESULTS_SECONDS = 5
"""How long the last results may take to be acknowledged, once the worker has given up."""


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerConfig:
    endpoint: Endpoint
    name: str
    """If it is empty, the machine's name is used."""
    capacity: int
    grace_seconds: float
    health: str | None = None
    """Where to answer health checks, as HOST:PORT."""


async def serve(
    config: WorkerConfig,
    make_host: HostFactory,
    stops: asyncio.Queue[None],
    on_start: Callable[[], None] = lambda: None,
) -> None:
    """The first item in `stops` drains the worker, and a second interrupts what still runs.

    Raises `DagwireError` if it cannot start, is refused, or leaves results undelivered.
    """
    workload = Workload(make_host)
    stream = WorkStream(config.endpoint, workload)
    async with contextlib.AsyncExitStack() as ports:
        if config.health:
            await ports.enter_async_context(health_port(config.health, lambda: stream.is_connected))
        await _work(config, workload, stream, stops, on_start)


async def _work(
    config: WorkerConfig,
    workload: Workload,
    stream: WorkStream,
    stops: asyncio.Queue[None],
    on_start: Callable[[], None],
) -> None:
    types = await workload.start()
    hello = pb.Hello(
        worker_id=uuid.uuid4().hex,
        name=config.name or socket.gethostname(),
        types=types,
        capacity=config.capacity,
        isolates=workload.isolates,
    )
    on_start()
    offer = {"types": [each.name for each in types], "capacity": config.capacity}
    logger.info("starting", extra={"worker_id": hello.worker_id, **offer})

    streaming = asyncio.create_task(stream.run(hello))
    draining = asyncio.create_task(_drain_on_stop(workload, stops, config.grace_seconds))
    hosting = asyncio.create_task(workload.replace_hosts())
    ended, _ = await asyncio.wait(
        [streaming, draining, hosting], return_when=asyncio.FIRST_COMPLETED
    )

    draining.cancel()
    hosting.cancel()
    workload.outbox.drain()
    await workload.give_up()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(streaming, _LAST_RESULTS_SECONDS)
    if hosting in ended:
        raise hosting.result()
    if count := len(workload.held()):
        message = (
            f"the server at {config.endpoint.address} never acknowledged {count} of the results"
        )
        raise UnavailableError(message, "UNAVAILABLE")
    logger.info("stopped")


async def _drain_on_stop(workload: Workload, stops: asyncio.Queue[None], grace: float) -> None:
    """This returns when the grace is over. A stream that drains sooner ends by itself."""
    await stops.get()
    logger.info("draining", extra={"grace_seconds": grace})
    workload.outbox.drain()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(stops.get(), grace)
