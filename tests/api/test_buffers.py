"""Requests and responses stay within `memory_bytes`, which is lowered here."""

import asyncio
import json

import grpc
import pytest

from dagwire_server.api.buffers.requests import RequestBuffers, release_memory
from dagwire_server.base.errors import OverloadedError
from dagwire_server.base.limits import KIB, MIB, Limits
from dagwire_server.base.memory import MemoryBudget
from tests.graphs import graph, node
from tests.harness import PLUGIN, ServerProcess

LIMITS = Limits(memory_bytes=48 * MIB)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = "--plugin", PLUGIN, f"--limit=memory_bytes={LIMITS.memory_bytes}"
    tight = ServerProcess(tmp_path_factory.mktemp("server"), *flags)
    yield tight
    tight.finish()


@pytest.fixture
async def raw(server):
    async with server.raw(**{"http2.bdp_probe": 0}) as raw:
        yield raw


@pytest.mark.parametrize("opening", ['{"a": [', "a: ["])
async def test_a_text_with_too_many_values_is_refused(raw, opening):
    response = await raw.ValidateGraph(document=opening + "{}," * 200_000)
    assert response.faults[0].reason == "LIMIT_EXCEEDED"
    assert "memory_bytes" in response.faults[0].message


async def test_marks_inside_strings_are_not_taken_for_values(raw):
    given = json.dumps({"text": '\\"{},' * 300_000})
    assert (await raw.ValidateGraph(document=json.dumps(graph(node("a"))), input_json=given)).valid


async def test_a_message_with_too_many_fields_is_refused(raw):
    with pytest.raises(grpc.aio.AioRpcError, match=r"fields.*memory_bytes"):
        await raw.ValidateGraph(graph={"nodes": [{}] * 140_000})
    few = [{"id": f"n{i}", "type": "noop", "params_json": " " * KIB + "{}"} for i in range(300)]
    assert (await raw.ValidateGraph(graph={"nodes": few})).valid


async def test_a_client_that_does_not_read_makes_way_for_one_that_does(server, raw):
    async with server.client() as client:
        run = await client.run(graph(node("a", "big", {"size": 3 * MIB}), output="done"))
        stuck = raw.ReadOutput(run_id=run.id, node_id="a")
        await stuck.initial_metadata()
        assert len(await client.output(run.id, "a")) == 3 * MIB
        with pytest.raises((grpc.aio.AioRpcError, asyncio.CancelledError)):
            async for _ in stuck:
                pass


async def test_large_requests_take_turns_and_too_many_are_refused():
    memory = MemoryBudget(LIMITS.memory_bytes)
    requests, began, parsed = RequestBuffers(memory, LIMITS), [], asyncio.Event()
    ended = asyncio.Event()

    async def handle():
        began.append(memory.reserved)
        await parsed.wait()
        release_memory()
        await ended.wait()

    first, second, third = (asyncio.create_task(requests.serve(2 * MIB, handle)) for _ in range(3))
    with pytest.raises(OverloadedError):
        await third
    first.cancel()
    await asyncio.wait([first], timeout=0.01)
    assert len(began) == 1, "a cancelled request keeps its turn until it has been parsed"
    parsed.set()
    await asyncio.wait([first])
    ended.set()
    await second
    assert (len(began), memory.free) == (2, memory.capacity)
