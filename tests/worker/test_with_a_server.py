import asyncio
import json
import signal
import subprocess

import pytest

import dagwire
from tests.graphs import graph, node
from tests.harness import DAGWIRE, until


def command(server, *words):
    return subprocess.check_output(
        [*DAGWIRE, *words, "--server", server.address], env=server.env, text=True
    )


async def test_a_type_is_served_waited_for_and_forgotten(start_server, launch):
    server = start_server()
    plan = graph(node("a", "fill", {"size": 2}))
    worker = launch.worker(server.address, "--name", "first", token=server.token)
    assert "connected" in (json.loads(line)["event"] for line in worker.stderr)

    async with server.client() as client:
        done = await client.get((await client.run(plan)).id)
        (listed,) = await client.workers()
        assert (done.output, done.nodes["a"].worker_id) == ({"a": "xx"}, listed.id)
        row = command(server, "workers").splitlines()[1].split()
        assert row[:4] == [listed.id, "first", "connected", "0/256"]
        with pytest.raises(dagwire.ConflictError):
            await client.delete_type("fill")

        worker.send_signal(signal.SIGTERM)
        assert worker.wait() == 0
        run = await client.submit(plan)
        queued = await until(client.watch(run.id), "node_queued")
        assert f"queued: {queued.message}" in command(server, "get", run.id)
        assert "(on workers) Gives that much text." in command(server, "types")

        await client.cancel(run.id)
        assert command(server, "type", "delete", "fill") == "type fill deleted\n"
        assert not (await client.validate(plan)).valid


def test_a_wrong_token_ends_the_worker_with_one_clear_line(server, launch):
    worker = launch.worker(server.address, token="wrong")

    last = worker.communicate()[1].splitlines()[-1]

    assert last.startswith("dagwire: the worker was refused: the token for")
    assert worker.returncode == 1


async def test_a_node_that_crashes_its_worker_fails_and_the_others_finish(
    start_server, launch, hold
):
    server = start_server()
    launch.worker(server.address, token=server.token, keep_log=False)
    async with server.client() as client:
        while not (await client.validate(graph(node("a", "spender")))).valid:
            await asyncio.sleep(0.05)
        innocent = await client.submit(graph(node("a", "spender", hold, idempotent=True)))
        await until(client.watch(innocent.id), "node_progress")

        guilty = await client.run(graph(node("a", "crash", idempotent=True)))

        assert guilty.error.message.endswith("the handler's process exited with code 7")
        hold.release()
        assert (await client.wait(innocent.id)).status == "completed"
