"""No process outlives its node or the server."""

import asyncio
import os

import psutil
import pytest

from tests.nodes.graphs import output_of, single

# Every descendant holds the FIFO open, so the FIFO ends when the last of them has died.
FAMILY = """
exec 3>"$1"
sh -c 'trap "" TERM HUP; sleep 60 & echo >&3; wait' &
if [ "$(uname)" = Linux ]; then setsid sh -c 'echo >&3; exec sleep 60' & else echo >&3; fi
"""


class Family:
    def __init__(self, path, reader):
        self._path = path
        self._reader = reader

    def graph(self, then="wait", **fields):
        return single("script", {"script": FAMILY + then, "args": [str(self._path)]}, **fields)

    async def born(self):
        await asyncio.wait_for(self._reader.readexactly(2), 10)

    async def dies(self):
        return await asyncio.wait_for(self._reader.read(), 10) == b""


@pytest.fixture
async def family(tmp_path):
    path = tmp_path / "lifeline"
    os.mkfifo(path)
    reader = asyncio.StreamReader()
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader),
        os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb"),
    )
    yield Family(path, reader)
    transport.close()


async def test_a_cancel_kills_every_descendant(client, family):
    run = await client.submit(family.graph())
    await family.born()
    await client.cancel(run.id)
    assert await family.dies()


async def test_a_timeout_kills_every_descendant(client, family):
    run = await client.run(family.graph(timeout="700ms"))
    assert (await client.get(run.id)).nodes["n"].error.reason == "TIMEOUT"
    await family.born()
    assert await family.dies()


async def test_what_a_command_leaves_running_dies_with_its_node(client, family):
    run = await client.run(family.graph(then="exit 0"))
    assert run.status == "completed"
    await family.born()
    assert await family.dies()


async def test_one_nodes_end_spares_anothers_processes(client, family, tmp_path):
    gate = tmp_path / "gate"
    os.mkfifo(gate)
    bystander = await client.submit(single("shell", {"command": "cat", "args": [str(gate)]}))
    with await asyncio.to_thread(gate.open, "w") as writer:
        await client.run(family.graph(then="exit 0"))
        await family.born()
        assert await family.dies()
        writer.write("alive")
    assert [event.kind async for event in client.watch(bystander.id)][-1] == "workflow_completed"


@pytest.mark.parametrize("guardian_died_before", [False, True])
async def test_killing_the_server_kills_every_descendant(
    start_server, family, guardian_died_before
):
    server = start_server("--allow-shell")
    async with server.client() as client:
        await client.submit(family.graph())
        await family.born()
        if guardian_died_before:
            children = psutil.Process(server.process.pid).children()
            (guardian,) = [child for child in children if "-I" in child.cmdline()]
            guardian.kill()
            while guardian.is_running():  # The next start reaps and replaces it.
                await output_of(client, "shell", {"command": "true"})
    server.kill()
    assert await family.dies()
