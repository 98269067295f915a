"""A worker inside a user's program: handlers on the caller's loop, and the stream in a thread."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from functools import partial
from typing import Any

from dagwire.authoring import NodeDefinition, definitions_in
from dagwire.endpoint import Endpoint, File
from dagwire.execution.errors import SetupError
from dagwire.execution.limits import WORKER_CAPACITY, AttemptLimits
from dagwire.execution.loops import new_event_loop
from dagwire.execution.plugins import check_definitions
from dagwire.execution.registry import HandlerRegistry
from dagwire.v1 import worker_pb2 as pb
from dagwire.worker.files import RemoteFiles
from dagwire.worker.host import UNWIND_SECONDS, OnReport, served_types
from dagwire.worker.lifecycle import WorkerConfig, serve
from dagwire.worker.runner import Runner


async def run_worker(
    *node_functions: Callable[..., Any],
    address: str | None = None,
    token: str | None = None,
    capacity: int = 256,
    name: str = "",
    grace: float = 20,
    health: str | None = None,
    tls: bool | None = None,
    ca_file: File | None = None,
    cert_file: File | None = None,
    key_file: File | None = None,
) -> None:
    """Serve functions decorated with `@dagwire.node` to a server, until this call is cancelled.

    A cancel lets running nodes finish for up to `grace` seconds, and a second one interrupts them.
    `health` is a HOST:PORT for gRPC health checks, ready while the worker has a stream.
    The connection's arguments are those of `Client`. Raises `DagwireError` if a type is invalid,
    the server refuses the worker, or results are left undelivered.
    """
    if not node_functions:
        raise TypeError("run_worker needs at least one function decorated with @dagwire.node")
    if not 1 <= capacity <= WORKER_CAPACITY:
        raise ValueError(f"capacity must be from 1 to {WORKER_CAPACITY:,}, not {capacity}")
    registry = HandlerRegistry()
    registry.add(check_definitions(_definitions_of(node_functions)))
    endpoint = Endpoint(address, token, tls, ca_file, cert_file, key_file)
    config = WorkerConfig(
        endpoint=endpoint, name=name, capacity=capacity, grace_seconds=grace, health=health
    )
    limits = AttemptLimits(running_nodes=capacity)
    files = RemoteFiles(endpoint)
    make_host = partial(_LoopHost, asyncio.get_running_loop(), registry, limits, files)

    stops: asyncio.Queue[None] = asyncio.Queue()
    worker_loop = new_event_loop()
    ended = _run_in_thread(worker_loop, serve(config, make_host, stops))
    cancel: asyncio.CancelledError | None = None
    while not ended.done():
        try:
            await asyncio.wait([ended])
        except asyncio.CancelledError as error:
            cancel = error
            _call_on(worker_loop, stops.put_nowait, None)
    await files.close()
    ended.result()
    if cancel:
        raise cancel


class _LoopHost:
    """A host on another thread's loop. Its methods are called on the worker's loop."""

    isolates = False

    def __init__(
        self,
        handler_loop: asyncio.AbstractEventLoop,
        registry: HandlerRegistry,
        limits: AttemptLimits,
        files: RemoteFiles,
        on_report: OnReport,
    ) -> None:
        loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[SetupError] = loop.create_future()
        """This is never set, since the host cannot die without the worker."""
        self._handler_loop = handler_loop
        self._types = served_types(registry)
        self._runner = Runner(registry, limits, files, partial(_call_on, loop, on_report))

    async def start(self, announced: list[pb.ServedType] | None = None) -> list[pb.ServedType]:
        return self._types

    def send(self, order: pb.WorkResponse) -> None:
        _call_on(self._handler_loop, self._runner.apply, order)

    async def stop(self) -> None:
        if not self._handler_loop.is_closed():
            stopped = asyncio.run_coroutine_threadsafe(self._runner.stop(), self._handler_loop)
            await asyncio.wait([asyncio.wrap_future(stopped)], timeout=UNWIND_SECONDS)


def _definitions_of(functions: Iterable[object]) -> Iterator[tuple[str, NodeDefinition]]:
    for position, function in enumerate(functions, 1):
        if not (definitions := definitions_in(function)):
            raise TypeError(f'{function!r} is not a node type: use @dagwire.node("name")')
        for definition in definitions:
            yield f"argument {position}", definition


def _run_in_thread(
    loop: asyncio.AbstractEventLoop, main: Coroutine[Any, Any, None]
) -> asyncio.Future[None]:
    """`asyncio.to_thread` would hold one of the program's pooled threads, and block its exit."""
    ended: concurrent.futures.Future[None] = concurrent.futures.Future()

    def run() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(main)
        except BaseException as error:
            ended.set_exception(error)
        else:
            ended.set_result(None)

    in_context = contextvars.copy_context().run  # The handlers then see the caller's variables.
    threading.Thread(target=in_context, args=(run,), name="dagwire-worker", daemon=True).start()
    return asyncio.wrap_future(ended)


def _call_on(
    loop: asyncio.AbstractEventLoop, function: Callable[..., object], *arguments: object
) -> None:
    with contextlib.suppress(RuntimeError):  # Either loop may close before the other.
        loop.call_soon_threadsafe(function, *arguments)
