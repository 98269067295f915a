"""A cached result is one that the node would have given, and a hit waits for nothing."""

import asyncio

from tests.graphs import events_of, finish, graph, node

VERSIONED = """
import dagwire
from helper import ANSWER

@dagwire.node("answer")
async def answer(ctx):
    return ANSWER
"""


def was_cached(run, node_id="a"):
    return "cached" in run.nodes[node_id].metadata


async def test_inputs_count_only_for_a_handler_that_reads_them(client, unique):
    async def run_with(given):
        readers = [
            node(name, name, {"for": unique}, depends_on="source", cache={})
            for name in ("context", "echo")
        ]
        run = await finish(client, graph(node("source", "value", [given]), *readers))
        assert run.output["context"]["inputs"]["source"][0] == [given]
        return was_cached(run, "context"), was_cached(run, "echo")

    assert [await run_with(given) for given in (1, 2, 1, 2)] == [
        (False, False),
        (False, True),
        (True, True),
        (True, True),
    ]


async def test_a_result_of_other_code_is_not_reused(start_server, tmp_path):
    (tmp_path / "plugin.py").write_text(VERSIONED)
    (tmp_path / "helper.py").write_text("ANSWER = 1")
    server = start_server("--plugin", tmp_path / "plugin.py")
    plan = graph(node("a", "answer", cache={}))
    async with server.client() as client:
        assert (await client.run(plan)).output == {"a": 1}
        (tmp_path / "helper.py").write_text("ANSWER = 22")
        server.restart()
        assert (await client.run(plan)).output == {"a": 22}


async def test_hits_wait_for_no_rate(client, unique):
    def fan(**fields):
        return graph(
            node("a", "echo", [unique, "${{ item }}"], for_each=[*range(200)], cache={}, **fields)
        )

    first = await client.run(fan())
    run = await asyncio.wait_for(client.run(fan(rate={"key": unique, "per_second": 0.01})), 20)
    assert run.output == first.output
    assert "node_queued" not in {event.kind for event in await events_of(client, run.id)}


async def test_a_hit_waits_for_no_worker(server, client, connect_worker, unique):
    worker, plan = await connect_worker(server, unique), graph(node("a", unique, cache={}))
    first = await client.submit(plan)
    await worker.finish(await worker.assignment(), 7)
    await client.wait(first.id)
    await worker.hang_up()
    assert (await asyncio.wait_for(client.run(plan), 10)).output == {"a": 7}


async def test_equal_nodes_that_take_turns_at_a_key_do_the_work_once(client, tmp_path, unique):
    params = {"path": str(tmp_path / "starts"), "seconds": 0.05}
    await client.run(
        graph(
            node("a", "record", params, for_each=[1, 2, 3], cache={}, concurrency={"key": unique})
        )
    )
    assert len((tmp_path / "starts").read_text().splitlines()) == 1
