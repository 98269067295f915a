"""Budgets, the cache and dry runs: three ways not to pay."""

import asyncio

import pytest

import dagwire
from tests.graphs import chain, edge, finish, graph, node, statuses
from tests.harness import PLUGIN, until
from tests.scripted_model import Reply, ScriptedModel

SPEND = {"input_tokens": 30, "output_tokens": 10, "cost": 0.1}


@pytest.mark.parametrize("budget", [{"tokens": 120}, {"cost": 0.3}, {"nodes": 4}])
async def test_once_the_budget_is_spent_only_clean_up_starts(client, budget):
    fan = node("fan", "spend", SPEND, for_each=[*range(9)], max_parallel=1)
    plan = graph(fan, node("clean", "echo", depends_on="fan", finally_=True), budget=budget)
    run = await finish(client, plan)
    assert (run.status, run.error.reason) == ("failed", "BUDGET_EXCEEDED")
    assert next(iter(budget)) in run.error.message
    started = [name for name, state in run.nodes.items() if state.attempts]
    assert started == ["fan", "clean", "fan/0", "fan/1", "fan/2"]
    assert run.usage == run.nodes["fan"].usage
    assert (run.usage.input_tokens, run.nodes["fan/0"].usage.cost) == (90, 0.1)


async def test_running_nodes_may_finish_and_the_last_node_may_overspend(client):
    slow = node("slow", "spend", SPEND | {"seconds": 0.1})
    run = await finish(client, graph(slow, *chain(2, "spend", SPEND), budget={"tokens": 1}))
    assert statuses(run) == {"slow": "completed", "n0": "completed", "n1": "cancelled"}
    assert (await client.run(graph(slow, budget={"tokens": 1}))).status == "completed"


async def test_attempts_that_time_out_count_against_the_budget(client):
    wasteful = node(
        "a", "spend", SPEND | {"seconds": 9}, timeout="10ms", retry={"count": 9, "delay": 0}
    )
    run = await finish(client, graph(wasteful, budget={"tokens": 80}))
    assert (run.error.reason, run.nodes["a"].attempts) == ("BUDGET_EXCEEDED", 2)


@pytest.mark.parametrize(("limit", "most"), [(2.5, 4), (50, 51)])
@pytest.mark.parametrize("shape", ["items", "nodes"])
async def test_a_budget_bounds_a_wide_graph_of_any_type(client, limit, most, shape):
    params = {"cost": 1, "seconds": 0.01}
    wide = [node(f"n{at}", "spend", params) for at in range(200)]
    fan = [node("fan", "spend", params, for_each=[*range(200)])]
    run = await finish(client, graph(*(fan if shape == "items" else wide), budget={"cost": limit}))
    assert run.error.reason == "BUDGET_EXCEEDED"
    assert limit <= run.usage.cost <= most


async def test_free_attempts_do_not_open_the_way_for_costly_ones(client):
    fan = node(
        "fan", "spend", {"cost": "${{ item }}", "seconds": 0.01}, for_each=[0] * 70 + [1] * 130
    )
    run = await finish(client, graph(fan, budget={"cost": 2.5}))
    assert (run.error.reason, run.usage.cost <= 10) == ("BUDGET_EXCEEDED", True)


async def test_clean_up_cannot_spend_without_end(client):
    clean_up = node("fan", "spend", {"cost": 1}, for_each=[0] * 60, depends_on="a", finally_=True)
    run = await finish(
        client, graph(node("a", "spend", {"cost": 3}), clean_up, budget={"cost": 2.5})
    )
    assert (run.error.reason, 3 < run.usage.cost <= 10) == ("BUDGET_EXCEEDED", True)


async def test_a_node_that_the_budget_holds_back_is_not_forgotten_behind_a_key(client, unique):
    key = {"concurrency": {"key": unique}}
    plan = graph(
        node("slow", "spend", {"cost": 1, "seconds": 0.3}, for_each=[0] * 4),
        node("soon", "sleep", {"duration_ms": 30}),
        node("fan", "spend", {"cost": 1}, for_each=[0] * 12, depends_on="soon", **key),
        node("later", "sleep", {"duration_ms": 200}),
        node("sub", "graph", {"graph": graph(node("x", "spend"))}, depends_on="later", **key),
        budget={"cost": 1000},
    )
    assert (await asyncio.wait_for(client.run(plan), 20)).status == "completed"


async def test_one_attempt_cannot_spend_without_end(client):
    run = await finish(
        client, graph(node("a", "spendthrift", {"pause": 0.02}), budget={"cost": 2.5})
    )
    assert run.nodes["a"].error.reason == "BUDGET_EXCEEDED"
    assert 106 <= run.usage.cost < 150


async def test_what_a_handler_spends_as_it_is_cancelled_counts(client):
    run = await client.submit(graph(node("a", "spendthrift", {"pause": 60})))
    await until(client.watch(run.id), "node_usage")
    await client.cancel(run.id)
    run = await client.get(run.id)
    assert (run.status, run.usage.cost) == ("cancelled", 101)


async def test_a_model_call_that_a_crash_cuts_off_is_charged(start_server, tmp_path):
    with ScriptedModel() as model:
        server = start_server("--services", model.services_file(tmp_path))
        model.script(Reply("x" * 40, ending="stall"))
        async with server.client() as client:
            plan = graph(node("a", "ai", {"prompt": "word " * 400}), budget={"tokens": 100})
            run = await client.submit(plan)
            await until(client.watch(run.id), "node_output")
            server.restart()
            await client.wait(run.id)
            run = await client.get(run.id)
    assert (run.error.reason, len(model.requests)) == ("BUDGET_EXCEEDED", 1)
    assert run.usage.input_tokens == 501 and 0 < run.usage.output_tokens <= 10
    assert run.usage.cost == run.usage.input_tokens + 2 * run.usage.output_tokens


async def test_the_same_type_and_params_reuse_a_result_that_is_young_enough(start_server, tmp_path):
    server, starts = start_server("--plugin", PLUGIN), tmp_path / "starts"

    async def was_cached(params, ttl="1h", node_type="record"):
        plan = graph(node("a", node_type, params, cache={"ttl": ttl}))
        return "cached" in (await finish(client, plan, input={"n": 1})).nodes["a"].metadata

    async with server.client() as client:
        assert not await was_cached({"path": str(starts), "n": 1})
        server.restart()
        assert await was_cached({"n": "${{ input.n }}", "path": str(starts)})
        assert not await was_cached({"path": str(starts), "n": 2})
        assert not await was_cached({"path": str(starts), "n": 1}, node_type="echo")
        assert not await was_cached({"path": str(starts), "n": 1}, ttl="0.001ms")
        assert not any([await was_cached({"times": 9}, node_type="fail") for _ in "12"])
    assert len(starts.read_text().splitlines()) == 3


async def test_a_dry_run_shows_the_path_and_does_nothing(client, tmp_path):
    touch = {"command": "touch", "args": [str(tmp_path / "touched")]}
    plan = graph(
        node("test", "shell", touch),
        node("wait", "sleep", {"duration_ms": 10**9}),
        node("ask", "human", {"prompt": "?"}),
        node("ship", "shell", touch, for_each=[1, 2], depends_on=["ask", "wait"]),
        node("give up"),
        edges=[edge("test", "ask", "$.stdout == 'ok'"), edge("ask", "give up", on="rejected")],
    )
    good = {"test": {"stdout": "ok"}}
    run = await finish(client, plan, dry_run=good | {"ship": "any", "ship/1": "second"})
    assert run.output == {"ship": ["any", "second"], "give up": None}
    assert run.labels == {"dagwire.dry_run": "true"}
    run = await finish(client, plan, dry_run=good | {"ask": {"approved": False}})
    assert (run.nodes["ship"].status, run.nodes["give up"].status) == ("skipped", "completed")
    await client.wait((await client.fork(run.id, from_="test")).id)
    assert not (tmp_path / "touched").exists()
    with pytest.raises(dagwire.InvalidRequestError, match="tset"):
        await client.run(plan, dry_run={"tset": 1})


async def test_a_dry_run_needs_no_model(client):
    plan = graph(
        node("a", "ai", {"prompt": "?"}), node("b", "agent", {"prompt": "${{ nodes.a.output }}"})
    )
    assert (await client.run(plan, dry_run={"a": "x", "b": "y"})).output == {"b": "y"}


async def test_a_dry_run_takes_the_output_given_for_a_whole_sub_graph(client):
    plan = graph(node("g", "graph", {"graph": graph(node("a", "fail"))}))
    assert (await client.run(plan, dry_run={"g": 7})).output == {"g": 7}


async def test_the_cache_serves_neither_a_later_iteration_nor_a_deliberate_rerun(client, tmp_path):
    starts = tmp_path / "starts"
    run = await client.run(
        graph(node("a", "record", {"path": str(starts)}, cache={}, until="iteration == 2"))
    )
    await client.retry(run.id, from_="a")
    await client.wait(run.id)
    assert len(starts.read_text().splitlines()) == 6
