"""Every call here goes through a stock client, which refuses a response over 4 MiB."""

import json

import grpc
import pytest

from tests.graphs import edge, graph, node


async def pages(call, **fields):
    found = [await call(**fields)]
    while found[-1].next_page_token:
        found.append(await call(**fields, page_token=found[-1].next_page_token))
    return found


async def read(raw, **fields):
    return json.loads(b"".join([response.chunk async for response in raw.ReadOutput(**fields)]))


async def test_a_large_value_is_stored_once_and_streamed(raw):
    text = "é😀" * 1_000_000
    plan = graph(
        node("a", "big", {"text": "é😀", "size": 1_000_000}),
        node("b", "echo", "${{ nodes.a.output }}"),
        output="${{ nodes.b.output }}",
    )
    run = await raw.SubmitGraph(document=json.dumps(plan), wait=True)
    assert (run.output_json, run.stored_output.size_bytes) == ("", len(text.encode()) + 2)
    nodes = (await raw.GetRun(run_id=run.run_id)).nodes
    assert [state.stored_output for state in nodes] == [run.stored_output] * 2
    for where in ({}, {"node_id": "a"}, {"value_id": run.stored_output.value_id}):
        assert await read(raw, run_id=run.run_id, **where) == text


async def test_many_outputs_just_under_the_inline_limit_are_paged_and_batched(raw):
    plan = graph(*(node(f"n{at}", "big", {"size": 260_000}) for at in range(40)))
    run = await raw.SubmitGraph(document=json.dumps(plan), wait=True)
    listed = [state for page in await pages(raw.GetRun, run_id=run.run_id) for state in page.nodes]
    assert [len(state.output_json) for state in listed] == [260_002] * 40
    events = [e async for response in raw.WatchEvents(run_id=run.run_id) for e in response.events]
    assert len(events) == 82


async def test_a_graph_with_megabytes_of_ids_is_cut_and_paged_with_counts(raw):
    ids = [f"{at}{'😀' * 190}" for at in range(8000)]
    document = json.dumps(graph(*map(node, ids), node("end", depends_on=ids)), ensure_ascii=False)
    run = await raw.SubmitGraph(document=document, wait=True)
    assert 0 < len(run.node_ids) < run.node_count == 8001
    assert (
        len([e async for page in raw.WatchEvents(run_id=run.run_id) for e in page.events]) == 16_004
    )

    layers = [
        layer for page in await pages(raw.ValidateGraph, document=document) for layer in page.layers
    ]
    *first, end = [listed for layer in layers for listed in layer.nodes]
    assert [listed.id for listed in first] == ids
    assert len(end.predecessors) < end.predecessor_count == 8000


async def test_validation_gives_layers_with_their_neighbours(raw):
    plan = graph(
        node("c", params={"v": "${{ nodes.b.output }} ${{ input.later }}"}, depends_on=["a", "b"]),
        node("b"),
        node("a"),
        edges=[edge("a", "b", "$ == null")],
        input_schema={"required": ["later"]},
    )
    response = await raw.ValidateGraph(document=json.dumps(plan))
    (a,), (b,), (c,) = (layer.nodes for layer in response.layers)
    assert (response.valid, sorted(a.successors), sorted(c.predecessors)) == (
        True,
        ["b", "c"],
        ["a", "b"],
    )
    assert b.conditional_edges[0].condition == "$ == null"


async def test_runs_are_listed_newest_first_in_pages(client, raw):
    ids = [(await client.run(graph(node("a"), labels={"suite": "paging"}))).id for _ in range(5)]
    found = await pages(raw.ListRuns, labels={"suite": "paging"}, page_size=2)
    assert [[run.run_id for run in page.runs] for page in found] == [
        ids[:2:-1],
        ids[2:0:-1],
        ids[:1],
    ]


async def test_an_output_that_is_not_there_yet_is_not_read_as_null(client, raw):
    run = await client.submit(graph(node("a", "gate")))
    for where, code in [
        ({}, "FAILED_PRECONDITION"),
        ({"node_id": "a"}, "FAILED_PRECONDITION"),
        ({"node_id": "b"}, "NOT_FOUND"),
        ({"value_id": "c"}, "NOT_FOUND"),
    ]:
        with pytest.raises(grpc.RpcError) as refused:
            await read(raw, run_id=run.id, **where)
        assert refused.value.code().name == code
    await client.cancel(run.id)


async def test_types_are_listed_with_their_traits(raw):
    types = {kind.name: kind for kind in (await raw.ListNodeTypes()).types}
    assert (types["noop"].pure, types["sleep"].idempotent, types["context"].blocking) == (True,) * 3
    assert (types["echo"].pure, types["shell"].idempotent, types["echo"].blocking) == (False,) * 3
    assert json.loads(types["http"].params_schema_json)["required"] == ["url"]
