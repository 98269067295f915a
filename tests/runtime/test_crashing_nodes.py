"""A handler that kills its process takes neither the server nor other runs with it for long."""

import asyncio
import signal

from tests.graphs import graph, node
from tests.harness import PLUGIN, until


async def test_a_plugin_that_aborts_kills_the_server_once_and_then_fails_alone(
    start_server, tmp_path
):
    server = start_server("--plugin", PLUGIN)
    slow = {"path": str(tmp_path / "starts"), "seconds": 1}
    bad = node("bad", "abort", for_each=[1, 2, 3], max_parallel=1, idempotent=True)
    async with server.client() as client:
        other = await client.submit(
            graph(node("a", "record", slow, retry=1), node("b", "record", slow, idempotent=True))
        )
        await until(client.watch(other.id), "node_started", "b")
        culprit = await client.submit(
            graph(node("wait", "sleep", {"duration_ms": 100}), bad | {"depends_on": "wait"})
        )
        assert await asyncio.to_thread(server.process.wait) == -signal.SIGABRT
        server.restart()
        failed, finished = await client.wait(culprit.id), await client.wait(other.id)
        again = await client.run(graph(node("bad", "abort")))
        attempts = [state.attempts for state in (await client.get(culprit.id)).nodes.values()]

    assert (failed.status, finished.status, again.status) == ("failed", "completed", "failed")
    assert "SIGABRT" in failed.error.message
    assert attempts[-3:] == [2, 1, 1]
    crash = server.wait_for_log("a node crashed its process")
    assert (crash["run_id"], crash["node_id"], crash["type"]) == (culprit.id, "bad/0", "abort")
    assert server.process.poll() is None
