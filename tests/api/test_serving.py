import asyncio
import json
import signal
import socket
import subprocess
import sys

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from dagwire.v1 import engine_pb2
from tests.graphs import events_of, graph, node, statuses
from tests.harness import DAGWIRE, PLUGIN, RawClient, clean_environment, sqlite_only, until

SERVICE = engine_pb2.DESCRIPTOR.services_by_name["EngineService"]
SERVING, NOT_SERVING = (
    health_pb2.HealthCheckResponse.SERVING,
    health_pb2.HealthCheckResponse.NOT_SERVING,
)


async def health(raw, service):
    request = health_pb2.HealthCheckRequest(service=service)
    return (await health_pb2_grpc.HealthStub(raw.channel).Check(request)).status


async def readiness_becomes(raw, status):
    request = health_pb2.HealthCheckRequest(service="readiness")
    async for response in health_pb2_grpc.HealthStub(raw.channel).Watch(request):
        if response.status == status:
            return


async def test_health_checks_need_no_token(raw):
    assert [await health(raw, name) for name in ("", "liveness", "readiness")] == [SERVING] * 3


async def test_reflection_describes_the_service(server, raw):
    request = reflection_pb2.ServerReflectionRequest(file_containing_symbol=SERVICE.full_name)
    stream = reflection_pb2_grpc.ServerReflectionStub(raw.channel).ServerReflectionInfo(
        iter([request]), metadata=[("authorization", f"Bearer {server.token}")]
    )
    files = (await stream.read()).file_descriptor_response.file_descriptor_proto
    assert b"SubmitGraph" in files[0]


def test_without_a_token_the_server_makes_a_private_one_and_keeps_it(start_server):
    server = start_server(env={"DAGWIRE_TOKEN": ""})
    token_file = server.folder / "data" / "dagwire" / "token"
    token = token_file.read_text()
    server.restart()
    assert (token_file.read_text(), token_file.stat().st_mode & 0o777) == (token, 0o600)
    assert len(token) > 40
    assert token not in "".join(server.stderr)


async def test_sigterm_lets_nodes_finish_ends_streams_and_loses_nothing(start_server, tmp_path):
    server = start_server("--plugin", PLUGIN, "--grace", "2")
    plan = graph(
        node("short", "record", {"path": str(tmp_path / "starts"), "seconds": 0.5}),
        node("next", "echo", depends_on="short"),
        node("endless", "stuck", allow_failure=True),
    )
    async with server.client() as client, server.raw() as raw:
        run = await client.submit(plan)
        resuming, idle = client.watch(run.id), raw.WatchEvents(name="nothing")
        await asyncio.gather(until(resuming, "node_started", "endless"), idle.read())

        server.process.send_signal(signal.SIGTERM)
        await readiness_becomes(raw, NOT_SERVING)
        assert await health(raw, "liveness") == SERVING
        for call in (raw.SubmitGraph(document=json.dumps(plan)), idle.read()):
            with pytest.raises(grpc.RpcError) as ended:
                await call
            assert ended.value.code() == grpc.StatusCode.UNAVAILABLE
        assert await asyncio.to_thread(server.process.wait, 10) == 0
        assert all(line.startswith("{") for line in server.stderr)

        server.restart()
        await until(resuming, "workflow_completed")
        nodes = (await client.get(run.id)).nodes
    assert (nodes["short"].attempts, nodes["next"].attempts) == (1, 1)
    assert nodes["endless"].error.reason == "INTERRUPTED"


async def test_an_idle_server_with_watchers_exits_without_using_its_grace(start_server):
    server = start_server("--grace", "600")
    async with server.raw() as raw:
        await raw.WatchEvents().read()
        assert await asyncio.to_thread(server.stop) == 0


@sqlite_only
@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")
async def test_a_full_disk_makes_the_server_unready_until_there_is_room(start_server):
    server = start_server("--plugin", PLUGIN)
    process = psutil.Process(server.process.pid)
    plan = graph(node("a", "sleep", {"duration_ms": 300}), node("b", "echo", depends_on="a"))
    async with server.client() as client, server.raw() as raw:
        run = await client.submit(plan)
        process.rlimit(psutil.RLIMIT_FSIZE, (0, psutil.RLIM_INFINITY))
        await readiness_becomes(raw, NOT_SERVING)
        assert await health(raw, "liveness") == SERVING
        assert statuses(await client.get(run.id)) == {"a": "waiting", "b": "pending"}
        with pytest.raises(grpc.RpcError) as refused:
            await raw.SubmitGraph(document=json.dumps(plan))
        assert refused.value.code() == grpc.StatusCode.UNAVAILABLE

        process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
        await readiness_becomes(raw, SERVING)
        assert (await events_of(client, run.id))[-1].kind == "workflow_completed"


@sqlite_only
def test_each_reason_not_to_start_is_one_line(server, tmp_path):
    (tmp_path / "text.db").write_text("not a database, but long enough to be read as one" * 9)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = {
            "already in use": ["--listen", f"127.0.0.1:{taken.getsockname()[1]}"],
            "in use": ["--listen", server.address],
            "is locked": ["--store", server.store],
            "not a database": ["--store", tmp_path / "text.db"],
            "a postgresql:// URL": ["--store", "mysql://user:password@localhost/runs"],
            "HOST:PORT": ["--listen", "50051"],
            "--plaintext": ["--listen", "0.0.0.0:0"],
            "--tls-key": ["--tls-client-ca", tmp_path / "text.db"],
            "for TLS": ["--tls-cert", tmp_path / "text.db", "--tls-key", tmp_path / "text.db"],
            "Address already": ["--health", server.address],
        }
        for words, flags in cases.items():
            result = subprocess.run(
                [*DAGWIRE, "serve", "--listen", "127.0.0.1:0", *flags],
                env=clean_environment(tmp_path),
                capture_output=True,
                text=True,
                timeout=60,
            )
            (line,) = result.stderr.splitlines()
            assert result.returncode != 0
            assert words in line


async def test_the_health_port_is_alive_but_not_ready_while_the_store_is_being_opened(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = f"postgresql://me:hunter2@127.0.0.1:{silent.getsockname()[1]}/runs"
        process = await asyncio.create_subprocess_exec(
            *[*DAGWIRE, "serve", "--listen", "127.0.0.1:0", "--health", "127.0.0.1:0"],
            env=clean_environment(tmp_path, DAGWIRE_STORE=store),
            stderr=subprocess.PIPE,
        )
        try:
            address = json.loads(await process.stderr.readline())["address"]
            async with RawClient(address, "", {}) as probe:
                answers = [await health(probe, name) for name in ("liveness", "readiness", "")]
        finally:
            process.kill()
            await process.communicate()
    assert answers == [SERVING, NOT_SERVING, NOT_SERVING]
