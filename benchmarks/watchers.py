"""Many watchers of the same events, and many that have nothing to hear.

Each busy watcher has its own connection and follows all runs, live. It parses every response as
protobuf and counts the events, without reading their fields. The time is from the first submission
until every watcher has every event, so it includes running the graphs. All the watchers share the
process that submits.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

import grpc
import uvloop

import dagwire
from benchmarks.report import at_least, at_most, report
from benchmarks.server import Server, complete, connected
from benchmarks.setup import Setup
from benchmarks.timing import alternate, drain, repeat
from benchmarks.waiting import WAITING_GRAPH
from benchmarks.workloads import WORKLOADS, Workload, graph_of, scattered
from dagwire.v1.engine_pb2 import WatchEventsRequest
from dagwire.v1.engine_pb2_grpc import EngineServiceStub

BUSY, LEAST_EVENTS_PER_SECOND = 100, 500_000
IDLE, MOST_PERCENT, IDLE_ROUNDS = 1000, 5, 15
LARGE_RUNS = Workload(scattered(1500, 2), runs=2)
_LOADS = {"runs of 1,500 nodes": LARGE_RUNS, "runs of 10 nodes, 32 at once": WORKLOADS["many"]}


def compare(setup: Setup) -> bool:
    return uvloop.run(_busy(setup)) & uvloop.run(_idle(setup))


@contextlib.asynccontextmanager
async def watched(
    server: Server, client: dagwire.AsyncClient, watchers: int, load: Workload
) -> AsyncIterator[tuple[Callable[[], Awaitable[object]], int]]:
    """Gives a call that runs the load and has it delivered, and how many events that delivers."""
    graph = graph_of(load.shape, "nothing")
    events = load.runs * len([_ async for _ in client.watch(await complete(client, graph))])
    async with contextlib.AsyncExitStack() as stack:
        streams = []
        for _ in range(watchers):
            channel = grpc.aio.insecure_channel(
                server.address, [("grpc.use_local_subchannel_pool", 1)]
            )
            stub = EngineServiceStub(await stack.enter_async_context(channel))
            streams.append(stub.WatchEvents(WatchEventsRequest(), metadata=[server.authorization]))
            await streams[-1].read()

        async def receive(stream: grpc.aio.UnaryStreamCall) -> None:
            left = events
            while left:
                left -= len((await stream.read()).events)

        async def deliver() -> None:
            await asyncio.gather(_run(client, load), *map(receive, streams))

        yield deliver, watchers * events


async def _run(client: dagwire.AsyncClient, load: Workload) -> None:
    graph = graph_of(load.shape, "nothing")
    await repeat(load.runs, load.in_flight, lambda _: complete(client, graph))


async def _busy(setup: Setup) -> bool:
    rows = []
    async with connected(setup.new_store()) as (server, client):
        for title, load in _LOADS.items():
            async with watched(server, client, BUSY, load) as (deliver, events):
                (taken,) = await alternate(deliver, rounds=3)
            rows.append([title, at_least(1000 * events / taken, LEAST_EVENTS_PER_SECOND)])
    return report([f"{BUSY} watchers of", "parsed events a second, between them"], rows)


async def _idle(setup: Setup) -> bool:
    """Three servers take turns. Each has the same waiting runs, and only their watchers differ."""
    async with contextlib.AsyncExitStack() as stack:

        async def side(watch: Callable[..., AsyncIterator[object]] | None) -> Callable[[], object]:
            server, client = await stack.enter_async_context(connected(setup.new_store()))
            watcher = await stack.enter_async_context(server.client())

            async def add(_: int) -> None:
                run = await client.run(WAITING_GRAPH)
                if watch:
                    await anext(batches := watch(watcher, run.id))
                    stack.callback(asyncio.create_task(drain(batches)).cancel)

            await repeat(IDLE, 32, add)
            return lambda: _run(client, WORKLOADS["many"])

        watches = {
            "each of one waiting run": lambda client, run_id: client.watch_batches(run_id),
            "each of all runs with another name": lambda client, name: client.watch_batches(
                name=name
            ),
        }
        sides = [await side(watch) for watch in (None, *watches.values())]
        alone, *times = await alternate(*sides, rounds=IDLE_ROUNDS)
    rows = [
        [title, at_most(100 * (1 - alone / taken), MOST_PERCENT)]
        for title, taken in zip(watches, times, strict=True)
    ]
    return report([f"{IDLE:,} idle watchers", "% of the throughput on `many` that is lost"], rows)
