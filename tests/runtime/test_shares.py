"""No run, and no service, takes every slot of a pool."""

import asyncio

import pytest

from tests.graphs import events_of, graph, node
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


async def test_a_silent_service_leaves_network_slots_for_other_services(client):
    arrived = asyncio.Semaphore(0)

    async def ignore(reader, writer):
        arrived.release()
        await reader.read()
        writer.close()

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
        writer.close()

    async def call(service):
        url = f"http://127.0.0.1:{service.sockets[0].getsockname()[1]}/"
        plan = graph(node("a", "http", {"url": "${{ input.url }}"}), input={"url": url})
        return await client.submit(plan)

    silent = await asyncio.start_server(ignore, "127.0.0.1", 0)
    healthy = await asyncio.start_server(answer, "127.0.0.1", 0)
    runs = [await call(silent) for _ in range(SLOTS + 1)]
    for _ in range(NEARLY_ALL):
        await arrived.acquire()
    assert (await client.wait((await call(healthy)).id)).status == "completed"
    assert (await client.run(graph(node("a", "echo")))).status == "completed"
    waiting = (await client.get(runs[NEARLY_ALL].id)).nodes["a"]
    assert waiting.wait_reason == "it waits for a slot (network_calls)"
    silent.close()
    healthy.close()


async def test_each_pending_node_says_what_it_waits_for_without_an_event(client):
    plan = graph(
        node("few", "gate", for_each=[1, 2, 3], max_parallel=2),
        node("wide", "gate", for_each=[*range(SLOTS)]),
        node("last", params={"all": "${{ nodes.wide.output }}"}, depends_on=["few"]),
    )
    run = await client.submit(plan)
    await started(client, run.id, NEARLY_ALL)
    nodes = (await client.get(run.id)).nodes
    assert nodes["few/2"].wait_reason == 'it waits for its turn: "few" has max_parallel 2'
    assert nodes[f"wide/{SLOTS - 1}"].wait_reason == "it waits for a slot (running_nodes)"
    assert nodes["last"].wait_reason == 'it waits for the nodes "few", "wide"'
    assert nodes["few/0"].wait_reason is None
    await client.pause(run.id)
    paused = (await client.get(run.id)).nodes["few/2"]
    assert paused.wait_reason == "it waits for the run to be resumed"
    await client.cancel(run.id)
    assert "node_queued" not in {event.kind for event in await events_of(client, run.id)}
