import json

import pytest

import dagwire
from tests.graphs import edge, events_of, finish, graph, node, statuses
from tests.harness import PLUGIN, until


def sub(node_id, body, fields=(), **params):
    return node(node_id, "graph", {"graph": body, **params}, **dict(fields))


def picky(**fields):
    """Fails for the items that are not 0."""
    return node("fan", "fail", {"times": "${{ item }}"}, **fields)


async def settled(client, run_id):
    await client.wait(run_id)
    return await client.get(run_id)


@pytest.mark.parametrize("items", ["input.names", "${{ input.names }}", ["a", "${{ 'b' }}", "c"]])
async def test_for_each_gives_its_childrens_outputs_in_item_order(client, items):
    fan = node("fan", "echo", "${{ index }}:${{ item }}", for_each=items)
    run = await finish(client, graph(fan), input={"names": ["a", "b", "c"]})
    assert run.output == {"fan": ["0:a", "1:b", "2:c"]}
    assert [*run.nodes] == ["fan", "fan/0", "fan/1", "fan/2"]


async def test_no_items_give_an_empty_list_and_anything_else_is_an_error(client):
    plan = graph(node("fan", "echo", for_each="input.items"))
    assert (await client.run(plan, input={"items": []})).output == {"fan": []}
    error = (await client.run(plan, input={"items": "abc"})).error
    assert (error.reason, error.message) == (
        "EXPRESSION_ERROR",
        'node "fan" failed: for_each gave a string, not a list',
    )


async def test_an_allowed_failure_is_null_in_its_place_and_listed(client):
    fan = picky(for_each=[0, 9, 1], allow_failure=True, retry={"count": 1, "delay": 0})
    run = await client.run(
        graph(fan, output=["${{ nodes.fan.output }}", "${{ nodes.fan.failures }}"])
    )
    assert run.output == [
        [{"attempt": 1}, None, {"attempt": 2}],
        [{"index": 1, "reason": "FAILED", "message": "told to fail"}],
    ]
    assert (await client.wait((await client.fork(run.id)).id)).output == run.output


async def test_a_fan_out_fails_with_one_item_or_if_allowed_with_all(client):
    run = await finish(client, graph(picky(for_each=[0, 9, 0])))
    assert (run.failed_node, run.error.message) == ("fan", 'node "fan/1" failed: told to fail')
    assert run.nodes["fan"].output == [{"attempt": 1}, None, {"attempt": 1}]
    run = await client.run(graph(picky(for_each=[1, 1], allow_failure=True)))
    assert "every item failed" in run.error.message
    await client.retry(run.id)
    assert (await client.wait(run.id)).output == {"fan": [{"attempt": 2}] * 2}


async def test_max_parallel_bounds_the_items_under_way(client):
    run = await client.run(graph(node("fan", "echo", for_each=[*range(250)], max_parallel=3)))
    running = most = 0
    for event in await events_of(client, run.id):
        if "/" in event.node_id:
            running += {"node_started": 1, "node_completed": -1}[event.kind]
            most = max(most, running)
    assert most == 3


async def test_fail_fast_reaches_into_a_fan_out(client):
    fan = node("fan", "sleep", {"duration_ms": "${{ item }}"}, for_each=[10**7, "bad"])
    run = await finish(client, graph(fan, fail_fast=True))
    assert statuses(run) == {"fan": "failed", "fan/0": "cancelled", "fan/1": "failed"}


async def test_fan_outs_nest_and_each_child_has_its_own_key(client):
    inner = graph(node("cell", "value", ["${{ item }}", "${{ node.key }}"], for_each="input.row"))
    rows = sub("rows", inner, {"for_each": [[1, 2], [], [3]]}, input={"row": "${{ item }}"})
    cells = [row["cell"] for row in (await client.run(graph(rows))).output["rows"]]
    assert [[value for value, _ in row] for row in cells] == [[1, 2], [], [3]]
    assert len({key for row in cells for _, key in row}) == 3


@pytest.mark.parametrize(
    ("fields", "status", "output"),
    [
        ({}, "completed", "...."),
        ({"max_iterations": 2}, "failed", ".."),
        ({"max_iterations": 2, "on_max": "complete"}, "completed", ".."),
    ],
)
async def test_until_repeats_with_the_previous_output(client, fields, status, output):
    loop = node("loop", "echo", "${{ previous ?? '' }}.", until="length($) == 4", **fields)
    ended = (await finish(client, graph(loop))).nodes["loop"]
    assert (ended.status, ended.output) == (status, output)
    assert status == "completed" or ended.error.reason == "MAX_ITERATIONS"


async def test_each_item_can_loop_and_each_iteration_can_ask(client):
    question = {"prompt": "${{ item }} ${{ iteration }}?"}
    ask = node("ask", "human", question, for_each=["a"], until="$.comment == 'done'")
    run = await client.run(graph(ask))
    for iteration, comment in enumerate(["again", "done"]):
        assert (await client.wait(run.id)).status == "waiting"
        (request,) = [each async for each in client.approvals(run.id)]
        assert (request.node_id, request.prompt) == (f"ask/0/{iteration}", f"a {iteration}?")
        await client.approve(run.id, request.node_id, comment=comment)
    assert (await client.wait(run.id)).status == "completed"


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        (node("a", "value", "${{ item }}"), "params"),
        (node("a", for_each=[1], if_="item == 1"), "if"),
        (node("a", max_parallel=2), "max_parallel"),
        (node("a", max_iterations=2), "until"),
        (node("a", cache={"ttl": "1h"}), "cache"),
        (sub("a", graph(node("x")), {"retry": 1}), "retry"),
        (
            sub("a", graph(node("x", "value", "${{ nodes.outer.output }}"))),
            "params.graph.nodes[0].params",
        ),
        (sub("a", graph(node("x"), open=True)), "params.graph.open"),
        (sub("a", graph(node("x", "echo")), allow_types=[]), "params.graph.nodes[0].params"),
        (sub("a", "${{ input.g }}", allow_types="${{ input.types }}"), "params.allow_types"),
        (node("a", "graph", {"input": {}}), "params"),
    ],
)
async def test_growth_that_cannot_work_is_refused_at_submit(client, bad, field):
    (fault,) = (await client.validate(graph(bad, node("outer")))).faults
    assert fault.field == f"nodes[0].{field}"


async def test_an_inline_body_sees_only_its_own_nodes_and_input(client):
    body = graph(
        node("a", "value", "${{ input.x }} ${{ input.y }}"),
        input={"x": "default", "y": "default"},
        output="${{ nodes.a.output }}",
    )
    plan = graph(node("a", "value", "outer"), sub("s", body, input={"x": "${{ nodes.a.output }}"}))
    assert (await client.run(plan, input={"y": "not seen"})).output == {"s": "outer default"}


async def test_a_template_is_pinned_at_submit_and_may_recurse_only_so_deep(client):
    await client.save_template("part", graph(node("a", "value", 1), output="${{ nodes.a.output }}"))
    later = node("s", "graph", {"template": "part"}, depends_on="ask")
    run = await client.run(graph(node("ask", "human", {"prompt": "?"}), later))
    await client.delete_template("part")
    await client.approve(run.id, "ask")
    assert (await client.wait(run.id)).output == {"s": 1}
    assert (await client.validate(graph(later, node("ask")))).faults[0].reason == "UNKNOWN_TEMPLATE"

    await client.save_template("again", graph(node("s", "graph", {"template": "again"})))
    assert "limit of 16" in (await client.run(template="again")).error.message


async def test_a_computed_graph_gets_only_what_it_was_granted(start_server):
    env = {"DAGWIRE_SECRET_OPEN": "open secret", "DAGWIRE_SECRET_SHUT": "shut secret"}
    plan = graph(sub("s", "${{ input.plan }}", allow_types=["echo"], secrets=["OPEN"]))
    async with start_server("--plugin", PLUGIN, env=env).client() as client:
        await client.save_template("saved", graph(node("a", "fail")))

        async def outcome(*nodes):
            run = await finish(client, plan, input={"plan": json.dumps(graph(*nodes))})
            return run.nodes["s"]

        granted = await outcome(node("a", "echo", "${{ length(secrets.OPEN) }}"))
        assert granted.output == {"a": 11}
        listed = await finish(client, plan, input={"plan": [node("a")]})
        assert listed.nodes["s"].output["faults"][0]["reason"] == "INVALID_DOCUMENT"
        refused = await outcome(
            node("a", "fail"), node("b", "value", "${{ secrets.SHUT }}"), node("b")
        )
        assert refused.error.reason == "INVALID_GRAPH"
        reasons = [fault["reason"] for fault in refused.output["faults"]]
        assert reasons == ["DUPLICATE_ID", "NOT_ALLOWED", "NOT_ALLOWED"]
        for smuggler in (
            sub("x", graph(node("a", "fail"))),
            sub("x", json.dumps(graph(node("a", "fail"))), allow_types=["fail"]),
            node("x", "graph", {"template": "saved"}),
            sub("x", graph(node("a", "fail")), allow_types=[{"$literal": "fail"}]),
            node("x", label="x" * 999, annotations={"padding": "x" * 300_000}),
            node("x", "agent", {"prompt": "?"}),
        ):
            assert (await outcome(smuggler)).error.reason == "INVALID_GRAPH"


async def test_a_cancel_or_a_timeout_of_a_parent_lets_its_clean_up_run(client):
    body = graph(node("work", "gate"), node("clean", "echo", depends_on="work", finally_=True))
    inside = {"s/work": "cancelled", "s/clean": "completed"}
    run = await finish(client, graph(sub("s", body, {"timeout": "30ms"})))
    assert (run.error.reason, statuses(run)) == ("TIMEOUT", {"s": "failed", **inside})
    for node_id in ("s", None):
        run = await client.submit(graph(sub("s", body)))
        await client.cancel(run.id, node_id)
        assert statuses(await settled(client, run.id)) == {"s": "cancelled", **inside}


async def test_a_retry_keeps_good_items_unless_the_items_may_have_changed(client):
    first = node("first", "fail", {"times": 0})
    fan = picky(for_each=[0, 1], depends_on="first")
    run = await client.run(graph(first, fan))
    await client.retry(run.id)
    assert (await client.wait(run.id)).output == {"fan": [{"attempt": 1}, {"attempt": 2}]}
    await client.retry(run.id, from_="first")
    run = await settled(client, run.id)
    assert (run.nodes["fan/1"].status, run.nodes["fan/1"].attempts) == ("failed", 1)
    await client.retry(run.id, outputs={"fan/1": "by hand"})
    assert (await client.wait(run.id)).output == {"fan": [{"attempt": 1}, "by hand"]}
    with pytest.raises(dagwire.InvalidRequestError, match="child"):
        await client.retry(run.id, from_="fan/0")


async def test_growth_goes_on_after_a_crash_without_repeating_a_child(start_server, tmp_path):
    server = start_server("--plugin", PLUGIN)
    body = graph(
        node("each", "record", {"path": str(tmp_path / "starts")}, for_each=[1, 2]),
        node("held", "gate", {"attempts": 1}, depends_on="each", idempotent=True, if_="input.last"),
    )
    given = {"last": "${{ iteration == 1 }}"}
    loop = sub("loop", "${{ input.body }}", {"until": "iteration == 1"}, input=given)
    loop["params"]["allow_types"] = ["record", "gate"]
    async with server.client() as client:
        run = await client.submit(graph(loop), input={"body": body})
        await until(client.watch(run.id), "node_started", "loop/1/held")
        server.restart()
        assert (await client.wait(run.id)).output == {"loop": {"held": {"attempt": 2}}}
    assert len((tmp_path / "starts").read_text().splitlines()) == 4


async def test_growth_past_the_node_limit_fails_its_parent(start_server):
    async with start_server("--limit", "nodes_per_run=150").client() as client:
        for count in (149, 150, 151):
            run = await client.run(graph(node("fan", for_each=[0] * count)))
            assert (run.error and run.error.reason) == (None if count == 149 else "LIMIT_EXCEEDED")


async def test_a_rejection_inside_a_parent_is_the_parents_rejection(client):
    ask = sub("s", graph(node("ask", "human", {"prompt": "?"})))
    plan = graph(
        ask, node("yes", depends_on="s"), node("no"), edges=[edge("s", "no", on="rejected")]
    )
    run = await client.run(plan)
    await client.reject(run.id, "s/ask")
    run = await settled(client, run.id)
    assert (run.status, run.nodes["yes"].status, run.nodes["no"].status) == (
        "completed",
        "skipped",
        "completed",
    )


async def test_a_computed_graph_cannot_outlast_a_stop_by_calling_itself_clean_up(client):
    body = graph(node("nap", "sleep", {"duration_ms": 10**9}, finally_=True))
    run = await client.run(
        graph(sub("s", "${{ input.body }}"), deadline="30ms"), input={"body": body}
    )
    assert run.error.reason == "TIMEOUT"


async def test_a_retry_keeps_the_children_of_a_parent_that_was_only_stopped(client):
    clean = node("clean", "gate", {"name": "tidy"}, depends_on="charge", finally_=True)
    run = await client.submit(graph(sub("s", graph(node("charge", "echo"), clean))))
    await until(client.watch(run.id), "node_started", "s/clean")
    await client.cancel(run.id)
    await client.run(graph(node("open", "open", {"name": "tidy"})))
    before = await settled(client, run.id)
    await client.retry(run.id)
    after = await settled(client, run.id)
    assert (after.status, after.nodes["s/charge"]) == ("completed", before.nodes["s/charge"])


async def test_an_approval_inside_a_template_cannot_be_got_round(client):
    gate = graph(
        node("check", "fail", {"times": 1}),
        node("ask", "human", {"prompt": "?"}, depends_on="check"),
    )
    await client.save_template("gate", gate)
    ship = node("ship", "echo", {"n": 1}, depends_on="g")
    run = await client.run(graph(node("g", "graph", {"template": "gate"}), ship))
    with pytest.raises(dagwire.ConflictError, match="person"):
        await client.retry(run.id, outputs={"g": {}})
    await client.retry(run.id)
    await client.wait(run.id)
    await client.approve(run.id, "g/ask")
    await client.wait(run.id)
    copy = await client.wait((await client.fork(run.id)).id)
    with pytest.raises(dagwire.ConflictError, match="must be asked again"):
        await client.fork(copy.id, params={"ship": {"n": 999}})
    fork = await client.fork(copy.id, params={"ship": {"n": 999}}, from_="g")
    changed = await settled(client, fork.id)
    assert (copy.status, changed.nodes["ship"].attempts) == ("completed", 0)


async def test_a_reloaded_run_keeps_its_limits_and_its_extensions_as_written(start_server):
    server = start_server("--limit", "value_bytes=1000", env={"DAGWIRE_SECRET_DB": "postgres"})
    twice = "${{ length(to_json([nodes.big.output, nodes.big.output])) }}"
    nodes = [
        node("big", "value", "x" * 600),
        node("ask", "human", {"prompt": "?"}),
        node("postgres-dump", "value", "${{ length('postgres') }}", depends_on="ask"),
        node("bomb", "value", twice, depends_on="ask"),
    ]
    async with server.client() as client:
        run = await client.run({"open": True})
        await client.extend(run.id, nodes)
        server.restart()
        await client.approve(run.id, "ask")
        run = await settled(client, run.id)
    assert (run.nodes["postgres-dump"].output, run.nodes["bomb"].error.reason) == (
        8,
        "LIMIT_EXCEEDED",
    )


async def test_a_run_whose_children_cannot_be_made_again_can_still_be_ended(start_server):
    server = start_server()
    ask = node("ask", "human", {"prompt": "?"}, for_each="input.items")
    async with server.client() as client:
        run = await client.run(graph(ask), input={"items": ["x" * 2000]})
        server.flags = ["--limit", "value_bytes=1000"]
        server.restart()
        with pytest.raises(dagwire.ConflictError, match="failed"):
            await client.cancel(run.id)
        await client.delete(run.id)


async def test_a_listing_counts_the_children_of_a_run_that_is_still_growing(client, unique):
    plan = graph(node("a", "echo"), node("b", "gate", for_each=[1, 2], depends_on="a"), name=unique)
    run = await client.submit(plan)
    await until(client.watch(run.id), "node_started", "b/1")
    assert [each.node_count async for each in client.list(name=unique)] == [4]
    await client.cancel(run.id)
