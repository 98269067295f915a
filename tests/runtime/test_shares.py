"""No run, and no service, takes every slot of a pool."""

import pytest

from tests.graphs import graph, node
from tests.harness import PLUGIN, ServerProcess

SLOTS = 20
NEARLY_ALL = 19


@pytest.fixture(scope="module")
def small_server(tmp_path_factory):
    flags = "--plugin", PLUGIN, "--allow-host", "127.0.0.1", "--limit", f"running_nodes={SLOTS}"
    server = ServerProcess(tmp_path_factory.mktemp("server"), *flags)
    yield server
    server.finish()


@pytest.fixture
async def client(small_server):
    async with small_server.client() as client:
        yield client
        async for run in client.list(status="running"):
            await client.cancel(run.id)


async def started(client, run_id, count):
    async for event in client.watch(run_id):
        count -= event.kind == "node_started"
        if not count:
            return


async def running(client, run_id):
    return sum(each.status == "running" for each in (await client.get(run_id)).nodes.values())


async def test_a_run_alone_gets_nearly_all_slots_and_leaves_one_for_the_next(client, unique):
    gates = (node(f"n{i}", "gate", {"name": unique}) for i in range(3 * SLOTS))
    hog = await client.submit(graph(*gates))
    await started(client, hog.id, NEARLY_ALL)
    assert await running(client, hog.id) == NEARLY_ALL
    assert (await client.run(graph(node("a", "open", {"name": unique})))).status == "completed"
    assert (await client.wait(hog.id)).status == "completed"


async def test_a_run_leaves_a_slot_of_a_types_workers(client, small_server, connect_worker, unique):
    worker = await connect_worker(small_server, unique, capacity=SLOTS)
    hog = await client.submit(graph(*(node(f"n{i}", unique) for i in range(3 * SLOTS))))
    held = [await worker.assignment() for _ in range(NEARLY_ALL)]
    other = await client.submit(graph(node("a", unique)))
    last = await worker.assignment()
    assert last.id.run_id == other.id
    await worker.finish(last)
    await worker.finish(held[0])
    assert (await worker.assignment()).id.run_id == hog.id
