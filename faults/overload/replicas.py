"""Replicas with a blocked loop, a lopsided load, a late or pooled database, and many namespaces.

Each case starts a PostgreSQL of its own, whatever the campaign's store.
"""

import asyncio
import contextlib
import re
import socket
import tempfile
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.graphs import chain, graph, node
from tests.harness import PLUGIN, ServerProcess, until
from tests.postgres import PostgresServer, pgbouncer, query

_STATEMENT = re.compile(r"LOG:  (statement|execute [^:]*):")
_SETTLING_SECONDS = 7
_MOST_TIMES_THE_STATEMENTS = 1.5


@contextlib.contextmanager
def _postgres(*settings):
    postgres = PostgresServer(*settings)
    try:
        yield postgres
    finally:
        postgres.finish()


@contextlib.asynccontextmanager
async def _unvisited(trial, url, *flags):
    """A server without a bystander."""
    folder = Path(tempfile.mkdtemp(dir=trial.folder))
    server = await asyncio.to_thread(ServerProcess, folder, "--plugin", PLUGIN, *flags, store=url)
    try:
        yield server
    finally:
        server.kill()
        (folder / "log").write_text("".join(server.stderr))


async def case_blocked_replica(trial):
    """A handler blocks its replica for longer than a lease, and then for good."""
    lease_ms, seconds = trial.size((6000, 8), (1500, 3))
    lease = f"--limit=replica_lease_ms={lease_ms}"
    with _postgres() as postgres:
        url = postgres.new_database()
        async with (
            trial.server(lease, store=url) as other,
            _unvisited(trial, url, lease) as blocked,
            blocked.client() as client,
            other.client() as outside,
        ):
            token = await client.create_token("neighbour", "admin", namespace="neighbour")
            async with blocked.client(token=token.secret) as neighbour:
                slow = node("a", "record", {"path": str(trial.folder / "log"), "seconds": seconds})
                beside = await neighbour.submit(graph(slow))
                run = await client.run(graph(node("a", "block", {"seconds": seconds})))
                endings = run.status, (await neighbour.wait(beside.id)).status
            trial.require(endings == ("completed",) * 2, f"the runs ended as {endings}")

            stuck = node("a", "block", {"seconds": 3600}, depends_on=["held"])
            run = await client.submit(graph(node("held", "gate", {"name": "go"}), stuck))
            await until(client.watch(run.id), "node_started")
            opening = asyncio.create_task(client.submit(graph(node("a", "open", {"name": "go"}))))
            failure = await until(outside.watch(run.id), "node_failed")
            opening.cancel()
            trial.require(failure.error.reason == "INTERRUPTED", f"it failed by {failure.error}")


async def case_one_replica_called(trial):
    """One client gives all its slow runs to one of two replicas."""
    count = trial.size(1000, 100)
    slots = f"--limit=running_nodes={2 * count}"  # These nodes never end, and leave some free.
    with _postgres() as postgres:
        url = postgres.new_database()
        async with (
            trial.server(slots, store=url) as called,
            trial.server(slots, store=url),
            called.client() as client,
        ):
            runs = [await client.submit(graph(node("a", "gate"))) for _ in range(count)]
            owners = "SELECT count(*) FROM runs WHERE run_id = ANY($1) GROUP BY owner"
            shares = [n for (n,) in query(url, owners, [run.id for run in runs])]
            trial.counts["runs at the busiest replica"] = max(shares)
            trial.require(max(shares) < 0.7 * count, f"the runs were shared as {shares}")


async def case_late_pooled_database(trial):
    """A replica starts while PostgreSQL is down, and reaches it through PgBouncer."""
    with _postgres() as postgres, pgbouncer(postgres) as pooled:
        url = f"{pooled(postgres.new_database())}&connect_timeout=1"
        with socket.create_server(("127.0.0.1", 0)) as free:
            health = f"127.0.0.1:{free.getsockname()[1]}"
        postgres.stop()
        async with contextlib.AsyncExitStack() as stack:
            unvisited = _unvisited(trial, url, "--health", health)
            starting = asyncio.create_task(stack.enter_async_context(unvisited))
            trial.require(not await _is_ready(health), "it was ready without a database")
            await asyncio.sleep(3)
            await asyncio.to_thread(postgres.start)
            late = await starting
            events = [entry["event"] for entry in late.log()]
            trial.require("waiting for the database" in events, "it did not say that it waits")

            other = await stack.enter_async_context(trial.server(store=url))
            clients = [await stack.enter_async_context(each.client()) for each in (late, other)]
            plan = graph(*chain(5, "echo"))
            for _ in range(trial.size(25, 3)):
                runs = await asyncio.gather(*(client.run(plan) for client in clients * 2))
                trial.require({run.status for run in runs} == {"completed"}, "a run failed")


async def case_idle_namespaces(trial):
    count, seconds = trial.size((200, 10), (20, 3))
    with _postgres("log_statement=all") as postgres:
        async with _unvisited(trial, postgres.new_database()) as server, server.client() as client:
            alone = await _statements_a_second(postgres, seconds)
            for number in range(1, count):
                token = await client.create_token("user", "admin", namespace=f"idle-{number}")
                async with server.client(token=token.secret) as user:
                    await user.submit(graph(node("a", "sleep", {"duration_ms": 3_600_000})))
            many = await _statements_a_second(postgres, seconds)
    trial.counts["statements a second for one namespace"] = round(alone)
    trial.counts[f"for {count}"] = round(many)
    trial.require(many <= _MOST_TIMES_THE_STATEMENTS * alone, "idle namespaces cost too much")


async def _statements_a_second(postgres, seconds):
    await asyncio.sleep(_SETTLING_SECONDS)
    with (postgres.folder / "log").open(errors="replace") as log:
        log.seek(0, 2)
        await asyncio.sleep(seconds)
        return len(_STATEMENT.findall(log.read())) / seconds


async def _is_ready(address):
    """It waits for the port to open."""
    async with grpc.aio.insecure_channel(address) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        answer = await check(health_pb2.HealthCheckRequest(), wait_for_ready=True)
    return answer.status == health_pb2.HealthCheckResponse.SERVING
