import pytest

from tests.graphs import chain, edge, events_of, finish, graph, node, statuses


def branches(**join):
    return graph(
        node("pick", "value", {"side": "a"}),
        node("a"),
        node("b"),
        node("c", depends_on=["a", "b"], **join),
        edges=[edge("pick", "a", "$.side == 'a'"), edge("pick", "b", "$.side == 'b'")],
    )


async def test_join_any_runs_once_after_the_one_branch_that_was_taken(client):
    run = await finish(client, branches(join="any"))
    assert (run.status, run.nodes["b"].status) == ("completed", "skipped")
    assert (run.nodes["c"].status, run.nodes["c"].attempts) == ("completed", 1)
    assert "$.side == 'b'" in run.nodes["b"].skip_reason


async def test_the_default_join_is_skipped_and_says_how_to_change_that(client):
    run = await finish(client, branches())
    assert run.status == "completed"
    assert '"b"' in run.nodes["c"].skip_reason
    assert "join: any" in run.nodes["c"].skip_reason


async def test_join_any_does_not_run_past_a_failure(client):
    nodes = node("bad", "fail"), node("after", depends_on="bad"), node("good")
    run = await finish(client, graph(*nodes, node("end", join="any", depends_on=["after", "good"])))
    assert run.nodes["end"].skip_reason == '"after" was skipped because of "bad"'


async def test_a_reader_of_a_skipped_node_is_skipped_or_gets_its_default(client):
    run = await finish(
        client,
        graph(
            node("a", if_="false"),
            node("strict", "echo", {"v": "${{ nodes.a.output.v }}"}),
            node("lenient", "echo", {"v": "${{ nodes.a.output.v ?? 7 }}"}),
            output={
                "strict": "${{ nodes.strict.output.v }}",
                "lenient": "${{ nodes.lenient.output }}",
            },
        ),
    )
    assert run.nodes["strict"].status == "skipped"
    assert run.output == {"strict": None, "lenient": {"v": 7}}


async def test_a_run_fails_and_names_its_work_although_clean_up_passed(client):
    run = await finish(
        client, graph(node("work", "fail"), node("clean", "echo", depends_on="work", finally_=True))
    )
    assert (run.status, run.failed_node) == ("failed", "work")
    assert run.nodes["clean"].status == "completed"
    assert run.error.message == 'node "work" failed: told to fail'


async def test_a_failure_skips_its_dependants_and_other_branches_finish(client):
    slow = node("slow", "sleep", {"duration_ms": 30})
    run = await finish(client, graph(node("bad", "fail"), node("next", depends_on="bad"), slow))
    assert statuses(run) == {"bad": "failed", "next": "skipped", "slow": "completed"}


@pytest.mark.parametrize("allow_failure", [False, True])
async def test_an_edge_on_failure_sees_what_the_node_left(client, allow_failure):
    left = {"error": {"output": {"code": 3}}}
    seen = {"code": "${{ nodes.bad.output.code }}", "why": "${{ nodes.bad.error.reason }}"}
    run = await finish(
        client,
        graph(
            node("bad", "fail", left, allow_failure=allow_failure),
            node("plain", depends_on="bad"),
            node("mend", "value", seen),
            edges=[edge("bad", "mend", "$.code == 3", on="failed")],
        ),
    )
    assert run.nodes["mend"].output == {"code": 3, "why": "FAILED"}
    assert run.nodes["plain"].status == "skipped"
    assert run.status == ("completed" if allow_failure else "failed")


async def test_allow_failure_lets_plain_edges_through(client):
    run = await finish(
        client, graph(node("bad", "fail", allow_failure=True), node("next", depends_on="bad"))
    )
    assert (run.status, run.nodes["next"].status) == ("completed", "completed")


async def test_a_rejection_with_an_edge_for_it_does_not_fail_the_run(client):
    nodes = node("ask", "human", {"prompt": "?"}), node("yes", depends_on="ask"), node("no")
    run = await client.run(graph(*nodes, edges=[edge("ask", "no", on="rejected")]))
    await client.reject(run.id, "ask")
    await client.wait(run.id)
    run = await client.get(run.id)
    assert run.nodes["ask"].error.kind == "rejected"
    assert run.status == "completed"
    assert statuses(run) == {"ask": "failed", "yes": "skipped", "no": "completed"}


@pytest.mark.parametrize("condition", ["$.scroe > 1", "not ($.scroe > 1)", "$.scroe != 1"])
async def test_a_condition_that_cannot_be_evaluated_fails_its_node_unstarted(client, condition):
    nodes = node("a", "value", {"score": 2}), node("b", "echo", retry=3)
    run = await finish(client, graph(*nodes, edges=[edge("a", "b", condition)]))
    b = run.nodes["b"]
    assert (b.status, b.error.reason, b.attempts) == ("failed", "EXPRESSION_ERROR", 0)
    assert "scroe" in b.error.message
    assert "score" in b.error.message


async def test_filled_in_params_are_checked_again(client):
    plan = graph(node("a", "sleep", {"duration_ms": "${{ input.ms }}"}))
    assert (await client.run(plan, input={"ms": 1})).output == {"a": {"slept_ms": 1}}
    assert (await client.run(plan, input={"ms": "1"})).error.reason == "INVALID_PARAMS"


async def test_an_output_that_cannot_be_evaluated_fails_the_run(client):
    run = await client.run(graph(node("a", "value", {"x": 1}), output="${{ nodes.a.output.y }}"))
    assert (run.status, run.error.reason) == ("failed", "EXPRESSION_ERROR")


async def test_values_pass_exactly_and_are_never_expanded_again(client):
    value = {"big": 10**40, "real": 1.0, "text": "\0é😀\u2028 ${{ run.id }}", "": [None, False]}
    plan = graph(node("a", "echo", "${{ input.v }}"), node("b", "value", "${{ nodes.a.output }}"))
    run = await client.run(plan, input={"v": value})
    assert repr(run.output) == repr({"b": value})


async def test_a_node_starts_without_waiting_for_its_layer(client):
    held, opener = (
        node("held", "gate", {"name": "layer"}),
        node("opener", "open", {"name": "layer"}),
    )
    run = await client.run(graph(held, node("first", "echo"), {**opener, "depends_on": "first"}))
    assert run.status == "completed"


async def test_a_long_chain_is_skipped_and_cancelled_without_recursion(client):
    run = await finish(client, graph(node("bad", "fail"), *chain(10_000, after=["bad"])))
    assert run.nodes["n9999"].skip_reason == '"n9998" was skipped because of "bad"'

    run = await client.submit(graph(node("held", "gate"), *chain(10_000, after=["held"])))
    await client.cancel(run.id)
    kinds = [event.kind for event in await events_of(client, run.id)]
    assert (kinds.count("node_cancelled"), kinds[-1]) == (10_001, "workflow_cancelled")
