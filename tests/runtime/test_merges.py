"""`??` over the outputs of branches, of which a condition has skipped some."""

import pytest

from tests.graphs import edge, finish, graph, node, statuses

CHAIN = "nodes.a.output ?? nodes.b.output ?? nodes.c.output"


def branches(*nodes, **fields):
    arms = [node(name, "value", name.upper(), if_=f"input.pick == '{name}'") for name in "abc"]
    return graph(*arms, *nodes, input={"pick": ""}, **fields)


@pytest.mark.parametrize("pick", ["a", "b", "c", "none"])
@pytest.mark.parametrize("nested", [False, True])
async def test_a_node_runs_if_any_of_its_alternatives_did(client, pick, nested):
    plan = branches(
        node("text", "value", f"got ${{{{ {CHAIN} }}}}"),
        node("guarded", "value", "yes", if_=f"{CHAIN} != 'Z'"),
        node("each", "value", "${{ item }}", for_each=f"[{CHAIN}]"),
        output=[f"${{{{ {CHAIN} }}}}"]
        + [f"${{{{ nodes.{name}.output }}}}" for name in ("text", "guarded", "each")],
    )
    if nested:
        inner = node("inner", "graph", {"graph": plan, "input": "${{ input }}"})
        plan = graph(inner, output="${{ nodes.inner.output }}")
    run = await finish(client, plan, input={"pick": pick})
    value = pick.upper()
    assert run.status == "completed"
    assert run.output == ([None] * 4 if pick == "none" else [value, f"got {value}", "yes", [value]])


@pytest.mark.parametrize(
    "alternatives",
    [
        "nodes.a.output ?? nodes.broken.output",
        "nodes.a.output ?? nodes.after.output",
        "nodes.broken.output ?? nodes.b.output",
        "nodes.broken.output ?? nodes.a.output ?? nodes.b.output",
    ],
)
async def test_no_alternative_makes_up_for_a_failure(client, alternatives):
    plan = branches(
        node("broken", "value", "${{ input.absent }}"),
        node("after", depends_on="broken"),
        node("merge", "value", f"${{{{ {alternatives} }}}}"),
    )
    run = await finish(client, plan, input={"pick": "a"})
    assert statuses(run)["merge"] == "skipped"


async def test_the_branch_for_an_allowed_failure_is_an_alternative(client):
    plan = branches(
        node("broken", "value", "${{ input.absent }}", allow_failure=True),
        node("spare", "value", "S"),
        node(
            "merge", "value", "${{ nodes.broken.output ?? nodes.spare.output ?? nodes.c.output }}"
        ),
        edges=[edge("broken", "spare", on="failed")],
        output="${{ nodes.merge.output }}",
    )
    assert (await finish(client, plan)).output == "S"
