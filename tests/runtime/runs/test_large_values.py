"""Values that a run only refers to. The server's cache is too small to keep any for long."""

import pytest

from dagwire_server.base.limits import MIB
from tests.graphs import graph, node
from tests.harness import PLUGIN, ServerProcess

LARGE, MIDDLING = 300_000, 100_000
SECRET = "s3cr3t-0123456789-abcdef"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    limits = f"--limit=value_bytes={MIB}", f"--limit=memory_bytes={32 * MIB}"
    folder, env = tmp_path_factory.mktemp("server"), {"DAGWIRE_SECRET_KEY": SECRET}
    shared = ServerProcess(folder, "--plugin", PLUGIN, *limits, env=env)
    yield shared
    shared.finish()


def fan(count, size):
    """Each item gives `{n, text}`."""
    params = {"n": "${{ item }}", "text": "${{ nodes.text.output }}"}
    return node("text", "big", {"size": size}), node(
        "fan", "echo", params, for_each=[*range(count)]
    )


def items(count, size):
    return [{"n": n, "text": "x" * size} for n in range(count)]


@pytest.mark.parametrize(("count", "size"), [(12, LARGE), (60, MIDDLING), (3, LARGE)])
async def test_a_fan_out_of_any_size_is_read_whole_and_in_parts(client, count, size):
    reads = {
        "last": "${{ nodes.fan.output[-1].n }}",
        "each": "${{ nodes.fan.output[*].n }}",
        "some": "${{ nodes.fan.output[?@.n < 2].n }}",
        "length": "${{ length(nodes.fan.output) }}",
        "beyond": "${{ nodes.fan.output[999] ?? 'none' }}",
    }
    again = node("again", "echo", {"n": "${{ item.n }}"}, for_each="nodes.fan.output")
    run = await client.run(graph(*fan(count, size), node("reads", "value", reads), again))
    assert run.output == {
        "reads": {
            "last": count - 1,
            "each": [*range(count)],
            "some": [0, 1],
            "length": count,
            "beyond": "none",
        },
        "again": [{"n": n} for n in range(count)],
    }
    assert await client.output(run.id, "fan") == items(count, size)
    assert (await client.node(run.id, "again/2")).item == items(3, size)[2]
    nodes = (await client.get(run.id)).nodes
    assert [nodes[f"fan/{n}"].output for n in range(count)] == items(count, size)


async def test_a_large_list_is_refused_where_all_of_it_would_be_read(client):
    whole = node("whole", "value", {"all": "${{ nodes.fan.output }}"})
    run = await client.run(graph(*fan(5, LARGE), whole))
    assert (run.failed_node, run.error.reason) == ("whole", "LIMIT_EXCEEDED")
    assert "[*].name" in run.error.message


async def test_a_large_list_passes_through_a_sub_graph_to_the_runs_output(client):
    inner = node("inner", "graph", {"graph": graph(*fan(5, LARGE))})
    assert (await client.run(graph(inner))).output == {"inner": {"fan": items(5, LARGE)}}
    reads = node("reads", "value", {"n": "${{ nodes.inner.output.fan[*].n }}"})
    assert (await client.run(graph(inner, reads))).output == {"reads": {"n": [0, 1, 2, 3, 4]}}


async def test_a_handler_that_reads_a_large_list_among_its_inputs_fails(client):
    run = await client.run(graph(*fan(5, LARGE), node("c", "context", depends_on=["text", "fan"])))
    assert (run.failed_node, run.error.reason) == ("c", "LIMIT_EXCEEDED")
    assert 'the output of "fan" is over value_bytes' in run.error.message


async def test_a_graphs_output_may_hold_a_large_list_and_a_slice_of_it(client):
    output = {"all": ["${{ nodes.fan.output }}"], "some": "${{ nodes.fan.output[3:0:-2].n }}"}
    run = await client.run(graph(*fan(5, LARGE)) | {"output": output})
    assert run.output == {"all": [items(5, LARGE)], "some": [3, 1]}


async def test_a_loop_reads_only_its_latest_output(client):
    params = {"text": "${{ previous.text ?? nodes.text.output }}", "n": "${{ iteration }}"}
    loop = node("loop", "echo", params, until="$.n == 49", max_iterations=50)
    run = await client.run(graph(node("text", "big", {"size": MIDDLING}), loop))
    assert run.output == {"loop": {"text": "x" * MIDDLING, "n": 49}}


async def test_a_secret_in_a_large_output_reaches_later_nodes_but_no_reader(client):
    params = {"text": "${{ nodes.text.output }}", "key": "${{ secrets.KEY }}"}
    same = node("same", "value", {"is": "${{ nodes.fan.output[1].key == secrets.KEY }}"})
    nodes = node("text", "big", {"size": LARGE}), node("fan", "echo", params, for_each=[0, 1]), same
    run = await client.run(graph(*nodes))
    assert run.output == {"same": {"is": True}}
    assert [each["key"] for each in await client.output(run.id, "fan")] == ["***", "***"]


@pytest.mark.parametrize("size", [LARGE, MIDDLING])
async def test_a_retry_and_a_fork_read_what_the_run_stored(client, size):
    params = {"times": 1, "n": "${{ item.n }}"}
    flaky = node("flaky", "fail", params, for_each="nodes.fan.output", max_parallel=1)
    run = await client.run(graph(*fan(25, size), flaky, fail_fast=False))
    assert run.status == "failed"
    fork = await client.fork(run.id, params={"flaky": {"times": 0}})
    await client.retry(run.id)
    assert (await client.wait(run.id)).output == {"flaky": [{"attempt": 2}] * 25}
    await client.delete(run.id)
    assert (await client.wait(fork.id)).output == {"flaky": [{"attempt": 1}] * 25}
    assert await client.output(fork.id, "fan") == items(25, size)


async def test_a_run_that_was_unloaded_loads_what_an_answer_and_its_ending_need(server, client):
    params = {"prompt": "${{ length(nodes.fan.output[3].text) }} letters?", "not_submitter": False}
    run = await client.run(
        graph(*fan(5, LARGE), node("ask", "human", params), output="${{ nodes.fan.output[*].n }}")
    )
    server.restart()
    await client.approve(run.id, "ask")
    assert (await client.wait(run.id)).output == [0, 1, 2, 3, 4]


async def test_values_that_are_written_ahead_of_their_commits_survive_a_crash(start_server):
    server, sizes = start_server("--plugin", PLUGIN), [5 * MIB + n for n in range(3)] + [2 * MIB]
    fan = node("fan", "big", {"size": "${{ item }}"}, for_each=sizes)
    async with server.client() as client:
        run = await client.run(graph(fan, output=0))
        server.restart()
        assert [*map(len, await client.output(run.id, "fan"))] == sizes
