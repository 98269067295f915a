"""No process outlives its node or the server."""

import asyncio
import os

import psutil
import pytest

from tests.harness import until
from tests.nodes.graphs import output_of, run_node, single

# Every descendant holds the FIFO open, so the FIFO ends when the last of them has died.
FAMILY = """
exec 3>"$1"
sh -c 'trap "" TERM HUP; sleep 60 & echo >&3; wait' &
if [ "$(uname)" = Linux ]; then setsid sh -c 'echo >&3; exec sleep 60' & else echo >&3; fi
"""


class ChildGroup:
    def __init__(self, path, reader):
        self.path = path
        self._reader = reader

    def graph(self, then="wait", **fields):
        return single("script", {"script": FAMILY + then, "args": [str(self.path)]}, **fields)

    async def born(self):
        await asyncio.wait_for(self._reader.readexactly(2), 10)

    async def dies(self):
        return await self.last_words() == b""

    async def last_words(self):
        return await asyncio.wait_for(self._reader.read(), 10)


@pytest.fixture
async def family(tmp_path):
    path = tmp_path / "lifeline"
    os.mkfifo(path)
    reader = asyncio.StreamReader()
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader),
        os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb"),
    )
    yield ChildGroup(path, reader)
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


# The script's own shell dies at once, and leaves a child that takes a moment to tidy up.
TIDY = """
sh -c 'trap "sleep 0.2; echo tidied | tee $0; exit" TERM; echo ready; sleep 60 & wait' "$1" &
wait
"""


async def test_what_a_command_writes_as_it_tidies_up_after_a_timeout_is_kept(client, tmp_path):
    params = {"script": TIDY, "args": [str(tmp_path / "note")]}
    node = await run_node(client, "script", params, timeout="500ms")
    assert (node.error.reason, node.output["stdout"]) == ("TIMEOUT", "ready\ntidied\n")


async def test_a_cancelled_command_may_tidy_up(client, family):
    run = await client.submit(single("script", {"script": TIDY, "args": [str(family.path)]}))
    await until(client.watch(run.id), "node_output")
    await client.cancel(run.id)
    assert await family.last_words() == b"tidied\n"


async def test_a_shutdown_lets_a_command_tidy_up(start_server, tmp_path):
    server = start_server("--allow-shell", "--grace", "0")
    async with server.client() as client:
        params = {"script": TIDY, "args": [str(tmp_path / "note")]}
        run = await client.submit(single("script", params))
        await until(client.watch(run.id), "node_output")
    assert await asyncio.to_thread(server.stop) == 0
    assert (tmp_path / "note").read_text() == "tidied\n"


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
